"""The presets that `--config` names."""
