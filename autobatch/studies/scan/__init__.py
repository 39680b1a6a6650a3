"""Relaxed scans: the grid, the starts, and the study that finds the lowest profile."""
