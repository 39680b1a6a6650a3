"""Bonds, stereochemistry, duplicates and ranking. Imports no torch."""
