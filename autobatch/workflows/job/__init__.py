"""What every command that evaluates shares, from its inputs to its outputs."""
