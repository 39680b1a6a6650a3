"""How hard it is to turn a biaryl or an aromatic amide about its axis, from its ortho groups.

The points follow the usual rule that three ortho substituents make atropisomers, as do the two
rings of 1,1'-binaphthyl, or one tert-butyl group beside a tertiary anilide.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rdkit import Chem

HINDERED, DOUBTFUL = 3.0, 2.0
"""Points from which an axis does not turn at room temperature, and from which it may not."""
FLUORINE, ORDINARY, BULKY = 0.5, 1.0, 1.5
FIVE_RING = -0.5
"""Its ortho groups lean away from the axis."""
BENZAMIDE, ANILIDE, OTHER_BRANCH = 1.0, 1.5, 0.5
"""For an end that is in no ring: a tertiary amide's carbon, its nitrogen, and any other."""
LARGEST_FLAT_RING = 7


class Hindrance(NamedTuple):
    points: float
    known: bool
    """Whether both ends are of kinds that the rule covers, and are in each other's way."""


def hindrance(skeleton: Chem.Mol, axis: Sequence[int]) -> Hindrance:
    """Rate a row of `Sites.axes` whose ends are bonded."""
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
