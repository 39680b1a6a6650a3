"""Inputs for other programs. Each format is a Jinja template, as a user's own would be."""

from enum import StrEnum


class ExportFormat(StrEnum):
    ORCA = "orca"
    GAUSSIAN = "gaussian"
    XYZ = "xyz"


SUFFIXES = {ExportFormat.ORCA: ".inp", ExportFormat.GAUSSIAN: ".gjf", ExportFormat.XYZ: ".xyz"}
USUAL_KEYWORDS = {ExportFormat.ORCA: "r2SCAN-3c", ExportFormat.GAUSSIAN: "wB97XD/def2SVP"}
"""Given none, either program would run Hartree–Fock."""
