"""The signs that a molecule may have stereoisomers of a kind that is not perceived."""

from typing import TYPE_CHECKING

import numpy as np
from rdkit import Chem

from autobatch.chem.elements import METAL
from autobatch.chem.stereo.hindrance import DOUBTFUL, LARGEST_FLAT_RING, hindrance
from autobatch.chem.stereo.stereogenic import (
    SMALLEST_TWISTED_RING,
    has_even_end,
    is_double,
    matching,
    ring_size,
)
from autobatch.core.structures import Ints

if TYPE_CHECKING:
    from autobatch.chem.graph.molecules import Constitution

AXIS = "a crowded bond that may not turn freely"
HELIX = "a helical twist"
PLANE = "planar chirality"
COORDINATION = "the arrangement of ligands that are neither square-planar nor octahedral"
NETWORK = "a covalent network"

OVERCROWDED = 4.0
"""Points of hindrance from which fused rings cannot lie flat, as in [4]helicene."""
LARGEST_ANSA_RING, LARGEST_CHIRAL_TRANS_RING = 18, 10
"""In a larger ring, an aromatic ring or a trans double bond swings through."""

_SHIELDED = "[$([R;D3](@[D3;H0])@[D3;H0])]"
_TWO_AXES = Chem.MolFromSmarts(f"[$([!R](-{_SHIELDED})-{_SHIELDED})]")
"""The bridge of a diaryl ether, amine or ketone with four ortho groups."""


def unperceived_kinds(molecule: "Constitution", signs: Ints) -> tuple[str, ...]:
    if molecule.is_network:
        return (NETWORK,)
    _, doubles, _, squares, octahedra = molecule.sites.by_kind(signs)
    kinds = {_crowding(molecule, axis) for axis in molecule.candidate_sites.axes.tolist()}
    if matching(molecule, _TWO_AXES):
        kinds.add(AXIS)
    if _is_cyclophane(molecule) or _is_trans_cycloalkene(molecule, doubles):
        kinds.add(PLANE)
    if _has_other_coordination(molecule, squares, octahedra):
        kinds.add(COORDINATION)
    return tuple(sorted(filter(None, kinds)))


def _crowding(molecule: "Constitution", axis: list[int]) -> str | None:
    if has_even_end(molecule, axis) or not molecule.skeleton.GetBondBetweenAtoms(*axis[:2]):
        return None
    points, known = hindrance(molecule.skeleton, axis)
    if points < DOUBTFUL or axis in molecule.sites.axes.tolist():
        return None
    if 0 < ring_size(molecule, axis) < SMALLEST_TWISTED_RING or is_double(molecule, axis):
        return HELIX if known and points >= OVERCROWDED else None
    return AXIS if known or points > DOUBTFUL else None


def _is_cyclophane(molecule: "Constitution") -> bool:
    degree, rings = molecule.graph.degree, molecule.rings
    large = [ring for ring in rings if LARGEST_FLAT_RING < len(ring) <= LARGEST_ANSA_RING]
    flat = (r for r in rings if len(r) <= LARGEST_FLAT_RING and degree[list(r)].max() < 4)
    return bool(large) and any(len(ring & loop) > 2 for ring in flat for loop in large)


def _is_trans_cycloalkene(molecule: "Constitution", signs: Ints) -> bool:
    for (b, c, a, _, d, _), sign in zip(molecule.sites.double_bonds.tolist(), signs, strict=True):
        rings = (r for r in molecule.rings if len(r) <= LARGEST_CHIRAL_TRANS_RING and {b, c} <= r)
        if any((sign if (a in ring) == (d in ring) else -sign) < 0 for ring in rings):
            return True
    return False


def _has_other_coordination(molecule: "Constitution", squares: Ints, octahedra: Ints) -> bool:
    """Ligands that are all alike, as in ferrocene or Fe(CO)₅, have no isomers."""
    graph, sites = molecule.graph, molecule.sites
    others = graph.degree >= np.where(METAL[molecule.numbers], 3, 5)
    settled = molecule.candidate_sites.centres, sites.squares[squares != 0]
    for rows in (*settled, sites.octahedra[octahedra != 0]):
        others[rows[:, 0]] = False
    bonds = others[graph.first]
    kinds = np.unique([graph.first[bonds], molecule.classes[graph.second[bonds]]], axis=1)
    return bool(kinds.shape[1] > others.sum())
