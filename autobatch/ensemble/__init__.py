"""Duplicates, ranking, thermochemistry, searches and scans. Imports no torch."""
