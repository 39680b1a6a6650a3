"""Molecules' 2D drawings, as SVG small enough to put hundreds on a page, or as PNG."""

import re
from contextlib import suppress
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import rdCoordGen, rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from autobatch.chem.elements import mass_numbers
from autobatch.chem.graph.perception import perceive
from autobatch.reports.profiles import Profile

WIDTH, HEIGHT, BOND_LENGTH = 300, 190, 26
MAX_DRAWN_ATOMS = 150
HIGHLIGHT = 1.0, 0.8, 0.5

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
        if molecule is None or not 0 < molecule.GetNumAtoms() <= MAX_DRAWN_ATOMS:
            return None
        molecule = _without_sandwiches(molecule)
        molecule.UpdatePropertyCache(strict=False)
        Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES, catchErrors=True)
        Chem.AssignStereochemistry(molecule, cleanIt=True)
        if "." in smiles:  # the default layout puts molecules so near that they look bonded
            rdCoordGen.AddCoords(molecule)
        return _drawn(molecule, [])


def _without_sandwiches(molecule: Chem.Mol) -> Chem.Mol:
    """A metal with more than six bonds is a blot on paper, so its ligands are drawn beside it."""
    apart = Chem.RWMol(molecule)
    for bond in molecule.GetBonds():
        if bond.GetBondType() == Chem.BondType.DATIVE and bond.GetEndAtom().GetDegree() > 6:
            apart.RemoveBond(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx())
    return apart


def _drawn(molecule: Chem.Mol, highlighted: list[int], pixels: int | None = None) -> Any:
    """Return a square PNG of so many pixels, or else an SVG's shapes, or None if RDKit cannot."""
    svg = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT, noFreetype=True)
    canvas: Any = rdMolDraw2D.MolDraw2DCairo(pixels, pixels) if pixels else svg
    options = canvas.drawOptions()
    options.clearBackground, options.scaleBondWidth = False, bool(pixels)
    options.fixedBondLength = pixels / 6 if pixels else BOND_LENGTH
    options.minFontSize, options.maxFontSize, options.annotationFontScale = 9, -1, 0.75
    options.useAvalonAtomPalette()
    options.setHighlightColour(HIGHLIGHT)
    try:
        canvas.DrawMolecule(molecule, highlightAtoms=highlighted)
    except (ValueError, RuntimeError):
        return None
    canvas.FinishDrawing()
    return canvas.GetDrawingText() if pixels else _compact(canvas.GetDrawingText())


def _compact(svg: str) -> str:
    shapes = svg.partition("<!-- END OF HEADER -->")[2].partition("</svg>")[0].strip()
    shapes = _TEXT_STYLE.sub(r"style='\1;\2'", _STROKE.sub(r"stroke='\1'", shapes))
    return _BULK.sub("", shapes).replace(">-<", ">−<")


def marked(profile: Profile, pixels: int | None = None) -> Any:
    """Draw it with its scanned atoms numbered and highlighted, or return None."""
    structure = profile.drawn.structure
    if structure.periodic or (structure.numbers > 1).sum() > MAX_DRAWN_ATOMS:
        return None
    with rdBase.BlockLogs(), suppress(ValueError, RuntimeError):
        return _drawn(*_skeletal(profile), pixels)
    return None


def _skeletal(profile: Profile) -> tuple[Chem.Mol, list[int]]:
    """The molecule with no hydrogens but scanned ones, and the scanned atoms' places in it."""
    structure = profile.drawn.structure
    state = structure.charge or 0, structure.spin or 1, mass_numbers(structure)
    molecule = perceive(structure.numbers, structure.positions, *state).molecule
    for atom in profile.atoms:
        molecule.GetAtomWithIdx(atom).SetAtomMapNum(atom + 1)
    keeping: Any = Chem.RemoveHsParameters()
    keeping.removeMapped = False
    molecule = Chem.RemoveHs(molecule, keeping, sanitize=False)
    places = {}
    for each in molecule.GetAtoms():
        if number := each.GetAtomMapNum():
            places[number - 1] = each.GetIdx()
            each.SetProp("atomNote", str(number))
            each.SetAtomMapNum(0)
    molecule.UpdatePropertyCache(strict=False)
    rdDepictor.Compute2DCoords(molecule)
    return molecule, [places[atom] for atom in profile.atoms]
