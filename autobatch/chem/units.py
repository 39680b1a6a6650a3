"""The units that chemists use, in those of the library."""

from ase import units

KCAL = units.kcal / units.mol
"""eV in one kcal/mol."""
