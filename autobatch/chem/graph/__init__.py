"""Bonds, Lewis structures, torsions and which molecule a geometry is."""
