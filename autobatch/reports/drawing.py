"""A molecule's 2D drawing, as SVG small enough to put hundreds on a page."""

import re
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem.Draw import rdMolDraw2D

WIDTH, HEIGHT = 300, 190
MOST_ATOMS = 150

_STROKE = re.compile(r"style='fill:none;[^']*?stroke:(#\w+);[^']*'")
_TEXT_STYLE = re.compile(r"style='(font-size:\d+px);[^']*?(fill:#\w+)'")
_BULK = re.compile(r" class='[^']*'|(?<=>)\s+(?=<)| (?=/?>)|stroke='#000000'")


def drawing(smiles: str) -> str | None:
    """The shapes inside an <svg> of `WIDTH` by `HEIGHT`, whose paths are black lines by default.

    None if it cannot be drawn. Of the text, only element symbols and numbers reach the result.
    """
    reading: Any = Chem.SmilesParserParams()
    reading.sanitize = reading.allowCXSMILES = reading.parseName = False
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles, reading)
        if molecule is None or not 0 < molecule.GetNumAtoms() <= MOST_ATOMS:
            return None
        molecule = _without_sandwiches(molecule)
        molecule.UpdatePropertyCache(strict=False)
        Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES, catchErrors=True)
        Chem.AssignStereochemistry(molecule, cleanIt=True)
        try:
            return compact(_svg(molecule))
        except (ValueError, RuntimeError):
            return None


def _without_sandwiches(molecule: Chem.Mol) -> Chem.Mol:
    """A metal with more than six bonds is a blot on paper, so its ligands are drawn beside it."""
    apart = Chem.RWMol(molecule)
    for bond in molecule.GetBonds():
        if bond.GetBondType() == Chem.BondType.DATIVE and bond.GetEndAtom().GetDegree() > 6:
            apart.RemoveBond(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())
    return apart


def _svg(molecule: Chem.Mol) -> str:
    canvas = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT, noFreetype=True)
    options: Any = canvas.drawOptions()
    options.clearBackground, options.fixedBondLength, options.minFontSize = False, 26, 9
    options.useAvalonAtomPalette()
    canvas.DrawMolecule(molecule)
    canvas.FinishDrawing()
    return str(canvas.GetDrawingText())


def compact(svg: str) -> str:
    shapes = svg.partition("<!-- END OF HEADER -->")[2].partition("</svg>")[0].strip()
    shapes = _TEXT_STYLE.sub(r"style='\1;\2'", _STROKE.sub(r"stroke='\1'", shapes))
    return _BULK.sub("", shapes).replace(">-<", ">−<")
