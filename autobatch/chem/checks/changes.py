"""Is it still the same molecule? What a relaxation did to bonds, complexes and configurations.

In the usual case nothing changed. That is found for many molecules at once, without RDKit.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from autobatch.chem.checks.stated_bonds import ANOTHER_MOLECULE, FELL_APART, stated_bonds
from autobatch.chem.elements import METAL, mass_numbers
from autobatch.chem.geometry.periodic import images_within, lattice_of
from autobatch.chem.graph.bonds import (
    CHEMICAL_REACH,
    SLACK,
    bonded_pairs,
    find_bonds,
    fragments,
    is_among,
    reach_of,
    shared_hydrogens,
    stretches,
)
from autobatch.chem.names import atom_label
from autobatch.chem.stereo.sites import Sites
from autobatch.core.errors import one_line, some
from autobatch.core.flags import BONDS_CHANGED, CHANGES_UNKNOWN, SEPARATED, STEREO_CHANGED
from autobatch.core.result_keys import CHANGES
from autobatch.core.results import Record, Status
from autobatch.core.structures import Bools, Floats, Ints, Structure

LEAST_CHANGE, LEAST_CHANGE_AT_METAL = 0.2, 0.5
"""Å that a distance must change, besides crossing the limit for a bond."""
STRETCHED = SLACK + 0.3
"""Å beyond covalent radii up to which a bond in a rough start was merely too long."""
APART = 3.0
"""Å beyond covalent radii at which two molecules no longer touch: 4.0 Å for O···H."""
DRIFT = 1.0
"""Å that they must also have moved from each other."""
SHORTER_IF_DOUBLE = 0.07
"""Å. A longer bond may turn freely, and is not worth asking RDKit about."""
SHORTER_IF_FLAT = 0.1
"""Å. A shorter bond is aromatic or double, and no hindered axis."""
MAX_NAMED_SITES = 12
_INVERSIONS = {
    "centres": ("inverted", "="),
    "double_bonds": ("inverted", "="),
    "axes": ("inverted axis", "-"),
    "squares": ("rearranged", ""),
    "octahedra": ("rearranged", ""),
}


class BondedGeometry(NamedTuple):
    positions: Floats
    lattice: Floats | None
    bonds: Ints

    @classmethod
    def of(cls, structure: Structure, positions: Floats, cell: Floats) -> Self:
        lattice = lattice_of(cell, structure.pbc)
        return cls(positions, lattice, find_bonds(structure.numbers, positions, lattice))


def flag_changes(records: Sequence[Record], are_inputs: bool = True) -> None:
    """Add the flags to each outcome that earns them, and name the atoms in `relax_changes`.

    An input that is no minimum of the molecule that was meant has failed. A study may pull its own
    starts apart on purpose.
    """
    evaluated = (record for record in records if record.outcome.positions is not None)
    for batch in batched(evaluated, 256):
        _flag_isolating_faults(batch)
        for record in batch if are_inputs else ():
            if CHANGES in record.outcome.keys and (reason := _lost_molecule(record)):
                record.outcome.status, record.outcome.reason = Status.FAILED, reason


def _lost_molecule(record: Record) -> str | None:
    """A proton may move, and a constraint may pull a structure apart on purpose."""
    structure, outcome = record
    if outcome.status is not Status.CONVERGED or structure.fixed_internals:
        return None
    changes = outcome.keys[CHANGES]
    if SEPARATED in outcome.flags:
        return (
            f"{FELL_APART} ({changes}), so its energy is that of no minimum; check its charge, "
            "give a --solvent, or relax its parts by themselves"
        )
    if (bonds := stated_bonds(structure)) is None:
        return None
    skeleton = bonds[:, (structure.numbers[bonds] > 1).all(axis=0)]
    is_broken = (stretches(structure.numbers, record.positions, skeleton, None) > STRETCHED).any()
    if not is_broken and not re.search("inverted (?!axis)", changes):
        return None
    return (
        f"{ANOTHER_MOLECULE} that its input states ({changes}); check its charge and its "
        "start, try another --model, or give that start as XYZ if it may react"
    )


def _flag_isolating_faults(records: Sequence[Record]) -> None:
    """If one raises, try each alone. Flagging the others twice is harmless."""
    try:
        for record in _suspects(records):
            flag_one(record)
    except Exception as error:
        if len(records) > 1:
            for record in records:
                _flag_isolating_faults([record])
        else:
            outcome = records[0].outcome
            outcome.flags += (CHANGES_UNKNOWN,)
            outcome.keys[CHANGES] = f"not compared with the input: {one_line(error)}"


def _suspects(records: Sequence[Record]) -> Iterator[Record]:
    """Yield all but the molecules that plainly are as they were."""
    intact, contacts = [], []
    for record in records:
        structure = record.structure
        if not structure.periodic:
            reach = CHEMICAL_REACH[structure.numbers]
            pairs = bonded_pairs(reach, structure.positions)
            if pairs.tobytes() == bonded_pairs(reach, record.positions).tobytes():
                intact.append(record)
                contacts.append(pairs)
                continue
        yield record
    if intact:
        yield from _doubtful(intact, contacts)


def _doubtful(records: Sequence[Record], contacts: Sequence[Ints]) -> list[Record]:
    """Return those with several fragments, a shared hydrogen, or a site that turned over.

    All are taken as one graph, since NumPy's cost is in its calls.
    """
    sizes = np.array([len(record.structure) for record in records])
    offsets, owner = sizes.cumsum() - sizes, np.arange(len(sizes)).repeat(sizes)
    numbers = np.concatenate([record.structure.numbers for record in records])
    pairs = np.hstack(contacts) + offsets.repeat([each.shape[1] for each in contacts])
    start = BondedGeometry(np.concatenate([r.structure.positions for r in records]), None, pairs)
    end = BondedGeometry(np.concatenate([r.positions for r in records]), None, pairs)

    fragment = fragments(pairs, len(numbers))
    suspect = (fragment != fragment[offsets][owner]) | shared_hydrogens(numbers, pairs)
    isotopes = np.concatenate([mass_numbers(record.structure) for record in records])
    suspect[_turned(numbers, isotopes, start, end)] = True
    return [records[k] for k in set(owner[suspect].tolist())]


def _turned(numbers: Ints, isotopes: Ints, start: BondedGeometry, end: BondedGeometry) -> Ints:
    """Return an atom of each site that points another way, be it stereogenic or not."""
    sites = Sites.of(numbers, start.bonds, isotopes > 0)
    pairs = np.vstack([sites.double_bonds, sites.axes])[:, :2].T
    spans, doubles = stretches(numbers, end.positions, pairs, end.lattice), len(sites.double_bonds)
    double_or_cumulene = (spans < -SHORTER_IF_DOUBLE) | (spans > STRETCHED)
    sites = sites._replace(
        double_bonds=sites.double_bonds[double_or_cumulene[:doubles]],
        axes=sites.axes[spans[doubles:] > -SHORTER_IF_FLAT],
    )
    before, after = (sites.signs(g.positions, g.lattice) for g in (start, end))
    return np.concatenate([rows[:, 0] for rows in sites])[(before != after) & (before * after != 0)]


def flag_one(record: Record, twisted: Sequence[int] = ()) -> int:
    """Flag and count the changes. A bond that is `twisted` on purpose has no configuration."""
    structure, outcome = record
    numbers = structure.numbers
    if not 0 < np.abs(record.positions - structure.positions).max() < np.inf:
        return 0
    start = BondedGeometry.of(structure, structure.positions, structure.cell)
    end = BondedGeometry.of(structure, record.positions, record.cell)
    broken, _ = _only_in(numbers, start, end)
    formed, gaps = _only_in(numbers, end, start)
    is_transfer = np.isin(formed, broken).any(axis=0)
    formed = formed[:, is_transfer | (gaps > STRETCHED)]
    reacted = {*broken.ravel().tolist(), *formed.ravel().tolist()}
    flat = {a for a in twisted if numbers[a] in (6, 7) and np.count_nonzero(start.bonds == a) < 4}
    inverted = _inverted(structure, start, end, reacted | (flat if len(flat) == 2 else set()))
    findings = (
        (BONDS_CHANGED, "broke", "-", broken.T.tolist()),
        (BONDS_CHANGED, "formed", "-", formed.T.tolist()),
        (SEPARATED, "separated", "...", list(_drifted(numbers, start, end))),
        *((STEREO_CHANGED, *wording, sorted(sites)) for wording, sites in inverted.items()),
    )
    if found := [finding for finding in findings if finding[-1]]:
        outcome.flags = tuple(dict.fromkeys([*outcome.flags, *(flag for flag, *_ in found)]))
        outcome.keys[CHANGES] = "; ".join(
            f"{verb} {_named(numbers, sites, joint)}" for _, verb, joint, sites in found
        )
    return sum(len(sites) for *_, sites in found)


def _named(numbers: Ints, sites: list[list[int]], joint: str) -> str:
    return some(
        [joint.join(atom_label(numbers, a) for a in site) for site in sites], MAX_NAMED_SITES
    )


def _only_in(numbers: Ints, here: BondedGeometry, there: BondedGeometry) -> tuple[Ints, Floats]:
    """Return the bonds `here` that are clearly none `there`, and their stretch there."""
    pairs = here.bonds[:, ~is_among(here.bonds, there.bonds)]
    near, far = (stretches(numbers, each.positions, pairs, each.lattice) for each in (here, there))
    least = np.where(METAL[numbers[pairs]].any(axis=0), LEAST_CHANGE_AT_METAL, LEAST_CHANGE)
    clear: Bools = far - near > least
    return pairs[:, clear], far[clear]


def has_fallen_apart(record: Record) -> bool:
    """Whether a piece has drifted so far from the rest that they no longer touch."""
    structure = record.structure
    start = BondedGeometry.of(structure, structure.positions, structure.cell)
    end = BondedGeometry.of(structure, record.positions, record.cell)
    return any(_drifted(structure.numbers, start, end))


def _drifted(numbers: Ints, start: BondedGeometry, end: BondedGeometry) -> Iterator[list[int]]:
    """Yield, for each piece that left the largest, the closest atoms of the two at the start."""
    if not fragments(end.bonds, len(numbers)).any():
        return
    touching = bonded_pairs(reach_of(numbers, slack=APART), end.positions, end.lattice)
    pieces = fragments(touching, len(numbers))
    labels, sizes = np.unique(pieces, return_counts=True)
    for piece in labels[sizes.argsort(stable=True)[:-1]]:
        (was, atoms), (now, _) = (_closest(each, pieces == piece) for each in (start, end))
        if now > was + DRIFT:
            yield sorted(atoms)


def _closest(geometry: BondedGeometry, inside: Bools) -> tuple[float, list[int]]:
    from scipy.spatial import KDTree

    atoms, _, points = images_within(10.0, geometry.positions, geometry.lattice)
    own, others = np.flatnonzero(inside), ~inside[atoms]
    distances, nearest = KDTree(points[others]).query(points[own])
    k = distances.argmin()
    return distances[k], [int(own[k]), int(atoms[others][nearest[k]])]


def _inverted(
    structure: Structure, start: BondedGeometry, end: BondedGeometry, reacted: set[int]
) -> dict[tuple[str, str], list[list[int]]]:
    """Group by their wording the sites that made it another stereoisomer, bar any that reacted."""
    numbers, isotopes = structure.numbers, mass_numbers(structure)
    if reacted.issuperset(_turned(numbers, isotopes, start, end).tolist()):
        return {}
    from autobatch.chem.graph.molecules import Molecule

    constitution, order = Molecule.of(numbers, start.bonds, structure.charge or 0, isotopes)
    sites = constitution.sites
    atoms = [sorted(order[own].tolist()) for own in sites.atoms()]
    before, after = (sites.signs(g.positions[order], g.lattice) for g in (start, end))
    comparable = (before * after != 0) & np.array([reacted.isdisjoint(a) for a in atoms], bool)
    kinds = np.repeat(Sites._fields, [len(rows) for rows in sites])
    found: dict[tuple[str, str], list[list[int]]] = {}
    for site in _responsible_sites(constitution.identity, before * comparable, after * comparable):
        found.setdefault(_INVERSIONS[kinds[site]], []).append(atoms[site])
    return found


def _responsible_sites(identity: Callable[[Ints], bytes], before: Ints, after: Ints) -> list[int]:
    turned = np.flatnonzero(before != after).tolist()
    if not turned or identity(after) == (original := identity(before)):
        return []
    # Trying each alone drops a cyclohexyl group that turned along. A polymer has too many to try.
    tried = turned if len(turned) <= MAX_NAMED_SITES else []
    alone = {k: np.where(np.arange(len(before)) == k, after, before) for k in tried}
    return [k for k, signs in alone.items() if identity(signs) != original] or turned
