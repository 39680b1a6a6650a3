"""A molecule's 2D drawing with its scanned atoms numbered and their bond marked."""

from itertools import pairwise
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from autobatch.chem.graph.perception import perceive
from autobatch.chem.isotopes import mass_numbers
from autobatch.reports.drawing import HEIGHT, MOST_ATOMS, WIDTH, compact
from autobatch.reports.profiles import Profile

STRONG, FAINT = (1.0, 0.66, 0.25), (1.0, 0.9, 0.72)
"""The colours of the scanned bond, and of those that only measure it."""


def marked_svg(profile: Profile) -> str | None:
    """As `drawing` gives it."""
    svg = _drawn(profile, rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT, noFreetype=True), 26)
    return svg and compact(svg)


def marked_png(profile: Profile, pixels: int) -> bytes | None:
    return _drawn(profile, rdMolDraw2D.MolDraw2DCairo(pixels, pixels), pixels / 6)


def _drawn(profile: Profile, canvas: Any, bond_length: float) -> Any:
    """None if it cannot be drawn."""
    structure = profile.drawn.structure
    if structure.periodic or (structure.numbers > 1).sum() > MOST_ATOMS:
        return None
    options = canvas.drawOptions()
    options.clearBackground, options.fixedBondLength = False, bond_length
    options.maxFontSize, options.annotationFontScale, options.scaleBondWidth = -1, 0.75, True
    options.useAvalonAtomPalette()
    try:
        with rdBase.BlockLogs():
            molecule, atoms = _skeletal(profile)
            bonds = [molecule.GetBondBetweenAtoms(*pair) for pair in pairwise(atoms)]
            shades = [FAINT, STRONG, FAINT] if len(atoms) == 4 else [STRONG] * len(bonds)
            colours = {b.GetIdx(): shade for b, shade in zip(bonds, shades, strict=True) if b}
            ends = dict.fromkeys(atoms, FAINT) | dict.fromkeys(
                atoms[1:3] if len(atoms) == 4 else atoms, STRONG
            )
            canvas.DrawMolecule(molecule, atoms, list(colours), ends, colours)
    except (ValueError, RuntimeError):
        return None
    canvas.FinishDrawing()
    return canvas.GetDrawingText()


def _skeletal(profile: Profile) -> tuple[Chem.Mol, list[int]]:
    """Without hydrogens, but for those that are scanned; and where the scanned atoms are in it."""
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
