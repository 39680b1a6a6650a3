"""Molecules without a geometry: lists and tables of SMILES, and those on the command line."""
