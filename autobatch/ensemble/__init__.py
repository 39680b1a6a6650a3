"""Duplicates, ranking and thermochemistry. Imports no torch."""
