"""Which of a molecule's sites keep their configuration at room temperature, and the signs of
stereoisomers of other kinds, which are not recognised."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from rdkit import Chem

from autobatch.chem.elements import METAL
from autobatch.chem.graph.connectivity import Connectivity
from autobatch.chem.stereo.sites import Sites
from autobatch.core.structures import Bools, Ints

SMALLEST_TRANS_RING = 8
SMALLEST_TWISTED_RING = 7
"""The smallest ring that a biaryl's axis can be part of. A smaller one makes a helicene."""

_DELOCALISED = [Chem.MolFromSmarts(s) for s in ("[#7+]=[#6][#7X3]", "[#6,#7]=[#6][#8-,#16-]")]
"""Amidinium ions and enolates, whose first bond is double in one resonance form only."""
_STRAIGHT = Chem.MolFromSmarts("[$([#7D2](=*)=*)]")
"""The middle of an azide or a diazo group, which bends to either side."""
_ANY_METAL = ",".join(f"#{number}" for number in np.flatnonzero(METAL))
_SIDE_ON = Chem.MolFromSmarts(f"[$([#6]1[#6][{_ANY_METAL}]1)]")
"""A carbon of a π ligand, which has four neighbours and is no centre."""
_ACID = Chem.MolFromSmarts("[$([#15,#16,#33,#34]([#8X1])[#8][#1])]")
"""An acid like a phosphate diester, whose two hands differ only in the place of the proton."""
_OXAZIRIDINE = Chem.MolFromSmarts("[$([#7D3H0;r3][#7,#8,#9,#17])]")
"""An oxaziridine, diaziridine or N-chloroaziridine, whose nitrogen does not invert."""
_CAGED = Chem.MolFromSmarts("[#7D3x3]")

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

HINDERED, DOUBTFUL = 3.0, 2.0
"""Points from which an axis does not turn at room temperature, and from which it may not."""
FLUORINE, ORDINARY, BULKY = 0.5, 1.0, 1.5
FIVE_RING = -0.5
"""Its ortho groups lean away from the axis."""
BENZAMIDE, ANILIDE, OTHER_BRANCH = 1.0, 1.5, 0.5
"""For an end that is in no ring: a tertiary amide's carbon, its nitrogen, and any other."""
LARGEST_FLAT_RING = 7


def stereogenic_sites(molecule: Connectivity) -> Sites:
    """Drop the sites that plainly have no configuration, such as an amide or a CF₃ group."""
    found = molecule.candidate_sites
    doubles, axes = found.double_bonds, found.axes
    return found._replace(
        centres=np.vstack([found.centres[_stable(molecule)], _locked_nitrogens(molecule)]),
        double_bonds=doubles[_rigid(molecule, doubles)],
        axes=axes[np.array([_does_not_turn(molecule, axis) for axis in axes.tolist()], bool)],
    )


def _stable(molecule: Connectivity) -> Bools:
    centres, graph = molecule.candidate_sites.centres, molecule.graph
    plain = graph.tally(graph.degree > 1) < 2
    plain[centres[:, 0]] = False
    ligands = centres[:, 1:]
    ends = np.where(plain[ligands], molecule.classes[ligands], -np.arange(1, 5))
    twins = (np.diff(np.sort(ends), axis=1) == 0).any(axis=1)
    side_on = _matching(molecule, _SIDE_ON) if METAL[molecule.numbers].any() else []
    return np.asarray(~twins & ~np.isin(centres[:, 0], [*side_on, *_matching(molecule, _ACID)]))


def _locked_nitrogens(molecule: Connectivity) -> Ints:
    """Return those that cannot invert, as rows of `Sites.centres`."""
    caged = (atom for atom in _matching(molecule, _CAGED) if _is_bridgehead(molecule, atom))
    atoms = sorted({*caged, *_matching(molecule, _OXAZIRIDINE)})
    return molecule.graph.around(np.array(atoms, np.int64), 4)


def _is_bridgehead(molecule: Connectivity, atom: int) -> bool:
    """Say whether two small rings part here after sharing several bonds, as in Tröger's base."""
    around = set(molecule.graph.neighbours[atom])
    rings = (ring for ring in molecule.rings if atom in ring and len(ring) <= LARGEST_FLAT_RING)
    return any(len(a & b) > 2 and around <= a | b for a, b in combinations(rings, 2))


def _rigid(molecule: Connectivity, chains: Ints) -> Bools:
    """Mark the double bonds outside small rings whose equals by symmetry are all such too."""
    open_chain = [
        not 0 < _ring_size(molecule, row) < SMALLEST_TRANS_RING for row in chains.tolist()
    ]
    if not any(open_chain):
        return np.zeros(len(chains), bool)
    found = (m for pattern in _DELOCALISED for m in _matches(molecule.lewis, pattern))
    delocalised = {frozenset(match[:2]) for match in found}
    kinds = [frozenset(pair) for pair in molecule.classes[chains[:, :2]].tolist()]
    rigid: dict[frozenset[int], bool] = defaultdict(lambda: True)
    for kind, row, free in zip(kinds, chains.tolist(), open_chain, strict=True):
        rigid[kind] &= free and _is_double(molecule, row) and frozenset(row[:2]) not in delocalised
    straight = [atom for atom, *_ in _matches(molecule.lewis, _STRAIGHT)]
    return np.array([rigid[kind] for kind in kinds]) & ~np.isin(chains[:, :2], straight).any(axis=1)


def _does_not_turn(molecule: Connectivity, axis: list[int]) -> bool:
    if 0 < _ring_size(molecule, axis) < SMALLEST_TWISTED_RING:
        return False
    if len(_path(molecule, axis)) > 2:
        return _is_double(molecule, axis)
    if _has_even_end(molecule, axis):
        return False
    points, known = hindrance(molecule.skeleton, axis)
    return known and points >= HINDERED and not _is_double(molecule, axis)


def _has_even_end(molecule: Connectivity, axis: list[int]) -> bool:
    """Say whether one end is the same after half a turn, as a phenyl group is."""
    a, b, c, d = molecule.classes[axis[2:]].tolist()
    return bool(a == b or c == d)


def _is_double(molecule: Connectivity, chain: list[int]) -> bool:
    bonds = (molecule.lewis.GetBondBetweenAtoms(*ends) for ends in pairwise(_path(molecule, chain)))
    return all(bond.GetBondType() == Chem.BondType.DOUBLE for bond in bonds)


def _ring_size(molecule: Connectivity, chain: list[int]) -> int:
    """Return the size of the smallest ring that it is part of, or 0."""
    bond = molecule.skeleton.GetBondBetweenAtoms(*_path(molecule, chain)[:2])
    return int(molecule.skeleton.GetRingInfo().MinBondRingSize(bond.GetIdx()))


def _path(molecule: Connectivity, chain: list[int]) -> list[int]:
    path, around = chain[:1], molecule.graph.neighbours
    while chain[1] not in around[path[-1]]:
        path.append(min(set(around[path[-1]]).difference(chain[2:4], path)))
    return [*path, chain[1]]


def _matching(molecule: Connectivity, pattern: Chem.Mol) -> list[int]:
    return [match[0] for match in _matches(molecule.skeleton, pattern)]


def _matches(molecule: Chem.Mol, pattern: Chem.Mol) -> tuple[tuple[int, ...], ...]:
    """List all of them. RDKit stops at a thousand unless told otherwise."""
    most = 6 * molecule.GetNumAtoms()
    return tuple(molecule.GetSubstructMatches(pattern, uniquify=False, maxMatches=most))


def unrecognised_kinds(molecule: Connectivity, sites: Sites, signs: Ints) -> tuple[str, ...]:
    if molecule.is_network:
        return (NETWORK,)
    _, doubles, _, squares, octahedra = sites.by_kind(signs)
    known, axes = sites.axes.tolist(), molecule.candidate_sites.axes.tolist()
    kinds = {_crowding(molecule, axis) for axis in axes if axis not in known}
    if _matching(molecule, _TWO_AXES):
        kinds.add(AXIS)
    if _is_cyclophane(molecule) or _is_trans_cycloalkene(molecule, sites.double_bonds, doubles):
        kinds.add(PLANE)
    if _has_other_coordination(
        molecule, sites.squares[squares != 0], sites.octahedra[octahedra != 0]
    ):
        kinds.add(COORDINATION)
    return tuple(sorted(filter(None, kinds)))


def _crowding(molecule: Connectivity, axis: list[int]) -> str | None:
    if _has_even_end(molecule, axis) or axis[1] not in molecule.graph.neighbours[axis[0]]:
        return None
    points, known = hindrance(molecule.skeleton, axis)
    if points < DOUBTFUL:
        return None
    if 0 < _ring_size(molecule, axis) < SMALLEST_TWISTED_RING or _is_double(molecule, axis):
        return HELIX if known and points >= OVERCROWDED else None
    return AXIS if known or points > DOUBTFUL else None


def _is_cyclophane(molecule: Connectivity) -> bool:
    degree, rings = molecule.graph.degree, molecule.rings
    large = [ring for ring in rings if LARGEST_FLAT_RING < len(ring) <= LARGEST_ANSA_RING]
    flat = (r for r in rings if len(r) <= LARGEST_FLAT_RING and degree[list(r)].max() < 4)
    return bool(large) and any(len(ring & loop) > 2 for ring in flat for loop in large)


def _is_trans_cycloalkene(molecule: Connectivity, rows: Ints, signs: Ints) -> bool:
    for (b, c, a, _, d, _), sign in zip(rows.tolist(), signs, strict=True):
        rings = (r for r in molecule.rings if len(r) <= LARGEST_CHIRAL_TRANS_RING and {b, c} <= r)
        if any((sign if (a in ring) == (d in ring) else -sign) < 0 for ring in rings):
            return True
    return False


def _has_other_coordination(molecule: Connectivity, *recognised: Ints) -> bool:
    """Ligands that are all alike, as in ferrocene or Fe(CO)₅, have no isomers."""
    graph = molecule.graph
    others = graph.degree >= np.where(METAL[molecule.numbers], 3, 5)
    for rows in (molecule.candidate_sites.centres, *recognised):
        others[rows[:, 0]] = False
    bonds = others[graph.first]
    kinds = np.unique([graph.first[bonds], molecule.classes[graph.second[bonds]]], axis=1)
    return bool(kinds.shape[1] > others.sum())


class Hindrance(NamedTuple):
    points: float
    known: bool
    """Whether both ends are of kinds that the rule covers, and are in each other's way."""


def hindrance(skeleton: Chem.Mol, axis: Sequence[int]) -> Hindrance:
    """Rate by its ortho groups a row of `Sites.axes` whose ends are bonded.

    The points follow the usual rule that three ortho substituents make atropisomers, as do the two
    rings of 1,1'-binaphthyl, or one tert-butyl group beside a tertiary anilide.
    """
    ends = (axis[0], *axis[2:4]), (axis[1], *axis[4:6])
    rings = [_ring_through(skeleton, end) for end in ends]
    if not any(rings):
        return Hindrance(0, False)
    atoms = ([skeleton.GetAtomWithIdx(index) for index in end] for end in ends)
    near, far = (
        _ring_end(ring, *end) if ring else _open_end(*end)
        for ring, end in zip(rings, atoms, strict=True)
    )
    return Hindrance(near.points + far.points, near.known and far.known)


def _ring_through(skeleton: Chem.Mol, atoms: Sequence[int]) -> dict[int, int]:
    """Return the small rings that hold all of these atoms, each by its number and with its size."""
    info = skeleton.GetRingInfo()
    held = (dict(zip(info.AtomMembers(a), info.AtomRingSizes(a), strict=True)) for a in atoms)
    shared = set.intersection(*(set(rings.items()) for rings in held))
    return {ring: size for ring, size in shared if size <= LARGEST_FLAT_RING}


def _ring_end(ring: dict[int, int], ipso: Chem.Atom, *orthos: Chem.Atom) -> Hindrance:
    info = ipso.GetOwningMol().GetRingInfo()
    points, small = 0.0, min(ring.values()) <= 5
    for ortho in orthos:
        groups = (a for a in ortho.GetNeighbors() if not ring.keys() & info.AtomMembers(a.GetIdx()))
        points += max((_size(group, ortho, small) for group in groups), default=0)
    amine = ipso.GetAtomicNum() == 7 and all(ortho.GetDegree() == 4 for ortho in orthos)
    return Hindrance(points + FIVE_RING if small else points, points > 0 and not amine)


def _size(group: Chem.Atom, ortho: Chem.Atom, on_five_ring: bool) -> float:
    number, info = group.GetAtomicNum(), group.GetOwningMol().GetRingInfo()
    if number in (1, 9):
        return FLUORINE if number == 9 else 0
    fused = group.GetDegree() == 3 and info.AreAtomsInSameRingOfSize(
        group.GetIdx(), ortho.GetIdx(), 6
    )
    tertiary = group.GetDegree() == 4 and not _hydrogens(group)
    return BULKY if (fused and not on_five_ring) or tertiary or number == 53 else ORDINARY


def _open_end(atom: Chem.Atom, *ligands: Chem.Atom) -> Hindrance:
    if atom.GetAtomicNum() == 7 and any(map(_is_acyl, ligands)):
        return Hindrance(ANILIDE, True)
    tertiary = (a.GetAtomicNum() == 7 and a.GetDegree() == 3 and not _hydrogens(a) for a in ligands)
    if _is_acyl(atom):
        return Hindrance(BENZAMIDE, True) if any(tertiary) else Hindrance(-HINDERED, False)
    return Hindrance(OTHER_BRANCH, False)


def _is_acyl(atom: Chem.Atom) -> bool:
    """Sulfonyl, thioacyl and the like count too."""
    return any(a.GetAtomicNum() in (8, 16) and a.GetDegree() == 1 for a in atom.GetNeighbors())


def _hydrogens(atom: Chem.Atom) -> int:
    return int(atom.GetTotalNumHs(includeNeighbors=True))
