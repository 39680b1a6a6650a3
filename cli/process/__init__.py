"""How the process lives and ends: its signals, its standard streams and its garbage."""
