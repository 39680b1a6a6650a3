"""Which of a molecule's sites keep their configuration at room temperature."""

from collections import defaultdict
from itertools import combinations, pairwise
from typing import TYPE_CHECKING

import numpy as np
from rdkit import Chem

from autobatch.chem.elements import METAL
from autobatch.chem.stereo.hindrance import HINDERED, LARGEST_FLAT_RING, hindrance
from autobatch.chem.stereo.sites import Sites
from autobatch.core.structures import Bools, Ints

if TYPE_CHECKING:
    from autobatch.chem.graph.molecules import Constitution

SMALLEST_TRANS_RING = 8
SMALLEST_TWISTED_RING = 7
"""That a biaryl's axis can be part of. A smaller one makes a helicene."""

_DELOCALISED = [Chem.MolFromSmarts(s) for s in ("[#7+]=[#6][#7X3]", "[#6,#7]=[#6][#8-,#16-]")]
"""Amidinium ions and enolates, whose first bond is double in one resonance form only."""
_ANY_METAL = ",".join(f"#{number}" for number in np.flatnonzero(METAL))
_SIDE_ON = Chem.MolFromSmarts(f"[$([#6]1[#6][{_ANY_METAL}]1)]")
"""A carbon of a π ligand, which has four neighbours and is no centre."""
_ACID = Chem.MolFromSmarts("[$([#15,#16,#33,#34]([#8X1])[#8][#1])]")
"""As in a phosphate diester, whose two hands differ only in which oxygen has the proton."""
_OXAZIRIDINE = Chem.MolFromSmarts("[$([#7D3H0;r3][#7,#8,#9,#17])]")
"""Or a diaziridine or N-chloroaziridine, whose nitrogen does not invert."""
_CAGED = Chem.MolFromSmarts("[#7D3x3]")


def stereogenic_sites(molecule: "Constitution") -> Sites:
    """Without those that plainly have no configuration, such as an amide or a CF₃ group."""
    found = molecule.candidate_sites
    doubles, axes = found.double_bonds, found.axes
    return found._replace(
        centres=np.vstack([found.centres[_stable(molecule)], _locked_nitrogens(molecule)]),
        double_bonds=doubles[_rigid(molecule, doubles)],
        axes=axes[np.array([_does_not_turn(molecule, axis) for axis in axes.tolist()], bool)],
    )


def _stable(molecule: "Constitution") -> Bools:
    centres, graph = molecule.candidate_sites.centres, molecule.graph
    plain = graph.tally(graph.degree > 1) < 2
    plain[centres[:, 0]] = False
    ligands = centres[:, 1:]
    ends = np.where(plain[ligands], molecule.classes[ligands], -np.arange(1, 5))
    twins = (np.diff(np.sort(ends), axis=1) == 0).any(axis=1)
    side_on = matching(molecule, _SIDE_ON) if METAL[molecule.numbers].any() else []
    return np.asarray(~twins & ~np.isin(centres[:, 0], [*side_on, *matching(molecule, _ACID)]))


def _locked_nitrogens(molecule: "Constitution") -> Ints:
    """As rows of `Sites.centres`."""
    caged = (atom for atom in matching(molecule, _CAGED) if _is_bridgehead(molecule, atom))
    atoms = sorted({*caged, *matching(molecule, _OXAZIRIDINE)})
    return molecule.graph.around(np.array(atoms, np.int64), 4)


def _is_bridgehead(molecule: "Constitution", atom: int) -> bool:
    """As in Tröger's base: two small rings part there, after sharing more than one bond."""
    around = set(molecule.graph.around(np.array([atom]), 3)[0].tolist())
    rings = (ring for ring in molecule.rings if atom in ring and len(ring) <= LARGEST_FLAT_RING)
    return any(len(a & b) > 2 and around <= a | b for a, b in combinations(rings, 2))


def _rigid(molecule: "Constitution", chains: Ints) -> Bools:
    """Double, outside small rings, and so are all the bonds that symmetry makes its equals."""
    open_chain = [not 0 < ring_size(molecule, row) < SMALLEST_TRANS_RING for row in chains.tolist()]
    if not any(open_chain):
        return np.zeros(len(chains), bool)
    found = (m for pattern in _DELOCALISED for m in _matches(molecule.lewis, pattern))
    delocalised = {frozenset(match[:2]) for match in found}
    kinds = [frozenset(pair) for pair in molecule.classes[chains[:, :2]].tolist()]
    rigid: dict[frozenset[int], bool] = defaultdict(lambda: True)
    for kind, row, free in zip(kinds, chains.tolist(), open_chain, strict=True):
        rigid[kind] &= free and is_double(molecule, row) and frozenset(row[:2]) not in delocalised
    return np.array([rigid[kind] for kind in kinds], dtype=bool)


def _does_not_turn(molecule: "Constitution", axis: list[int]) -> bool:
    if 0 < ring_size(molecule, axis) < SMALLEST_TWISTED_RING:
        return False
    if len(_path(molecule, axis)) > 2:
        return is_double(molecule, axis)
    if has_even_end(molecule, axis):
        return False
    points, known = hindrance(molecule.skeleton, axis)
    return known and points >= HINDERED and not is_double(molecule, axis)


def has_even_end(molecule: "Constitution", axis: list[int]) -> bool:
    """Such as a phenyl group, which is the same after half a turn."""
    a, b, c, d = molecule.classes[axis[2:]].tolist()
    return bool(a == b or c == d)


def is_double(molecule: "Constitution", chain: list[int]) -> bool:
    """Every bond from one end to the other."""
    bonds = (molecule.lewis.GetBondBetweenAtoms(*ends) for ends in pairwise(_path(molecule, chain)))
    return all(bond.GetBondType() == Chem.BondType.DOUBLE for bond in bonds)


def ring_size(molecule: "Constitution", chain: list[int]) -> int:
    """Of the smallest that it is part of; 0 for none."""
    bond = molecule.skeleton.GetBondBetweenAtoms(*_path(molecule, chain)[:2])
    return int(molecule.skeleton.GetRingInfo().MinBondRingSize(bond.GetIdx()))


def _path(molecule: "Constitution", chain: list[int]) -> list[int]:
    """The atoms from one end to the other."""
    path, behind = chain[:1], set(chain[2:4])
    while path[-1] != chain[1] and not molecule.skeleton.GetBondBetweenAtoms(path[-1], chain[1]):
        onward = molecule.skeleton.GetAtomWithIdx(path[-1]).GetNeighbors()
        path.append(min({atom.GetIdx() for atom in onward} - behind - set(path)))
    return [*path, chain[1]]


def matching(molecule: "Constitution", pattern: Chem.Mol) -> list[int]:
    """The first atom of each match in the skeleton."""
    return [match[0] for match in _matches(molecule.skeleton, pattern)]


def _matches(molecule: Chem.Mol, pattern: Chem.Mol) -> tuple[tuple[int, ...], ...]:
    """All of them. RDKit stops at a thousand unless told otherwise."""
    most = 6 * molecule.GetNumAtoms()
    return tuple(molecule.GetSubstructMatches(pattern, uniquify=False, maxMatches=most))
