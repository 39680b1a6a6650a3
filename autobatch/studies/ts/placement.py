"""Laying the two ends of a reaction on each other, so that a short path leads between them.

People draw molecules side by side, in any conformer, and number the hydrogens of a methyl group in
any order.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np
from ase.data import covalent_radii
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from autobatch.chem.geometry.dihedrals import dihedrals, rotated
from autobatch.chem.geometry.superposition import laid_on
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import find_bonds, fragments, pairs_in, stretches
from autobatch.core.results import Record
from autobatch.core.structures import Bools, Floats, Ints, Structure

APPROACH, CONTACT = 1.4, 1.7
"""Å beyond covalent radii between atoms of two molecules that will bond, and at least otherwise."""
TETHER = 0.03
"""The weight of an atom's way from where it was, beside that of a distance."""
ORIENTATIONS = 8
SINGLE_BOND = -0.1
"""Å beyond covalent radii. A shorter bond, such as an amide's, is not turned."""
SAME_PLACE = 0.5
"""Å. No atom is farther from its place in another relaxation to the same minimum."""


class Hinge(NamedTuple):
    chain: tuple[int, int, int, int]
    branch: Bools
    """The atoms that turn with the last two of the chain."""


class End(NamedTuple):
    positions: Floats
    graph: BondGraph

    @classmethod
    def of(cls, record: Record) -> Self:
        bonds = find_bonds(record.structure.numbers, record.positions)
        return cls(record.positions, BondGraph.of(len(record.structure), bonds))

    @property
    def molecules(self) -> list[Ints]:
        """The atoms of each, the largest first."""
        labels = fragments(self.graph.pairs, self.graph.size)
        return sorted((np.flatnonzero(labels == k) for k in np.unique(labels)), key=len)[::-1]


def changed_bonds(one: End, other: End) -> Ints:
    """(2, B) List the bonds that only one of them has."""
    return pairs_in(one.graph.matrix() != other.graph.matrix())


def arrangements(
    structure: Structure, reactant: End, product: End
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the positions of both ends as they were given, and then as they fit each other."""
    if structure.fixed is not None:  # the frozen atoms have placed them
        yield reactant.positions, product.positions
        return
    yield reactant.positions, laid_on(product.positions, reactant.positions)
    is_reversed = product.graph.pairs.size > reactant.graph.pairs.size  # a ring has fewer shapes
    host, guest = (product, reactant) if is_reversed else (reactant, product)
    if changed_bonds(host, guest).size:
        fits = (_fitted(structure, each, guest) for each in _encounters(structure, host, guest))
        _, *pair = min(fits, key=lambda fit: fit[0])
    elif not is_same_shape(structure, host, guest):
        pair = [host.positions, renumbered(structure, guest, host)]
    else:  # the order of the atoms is all that changes, as when a methyl group turns
        return
    start, end = pair[::-1] if is_reversed else pair
    yield start, laid_on(end, start)


def is_same_shape(structure: Structure, one: End, other: End) -> bool:
    gaps = laid_on(renumbered(structure, one, other), other.positions) - other.positions
    return bool(np.linalg.norm(gaps, axis=1).max() < SAME_PLACE)


def renumbered(structure: Structure, end: End, target: End, is_placed: bool = False) -> Floats:
    """Exchange like atoms that hang on the same atom in both, to fit the target around there.

    Once the molecules are placed, an atom that reacts is judged by the side that is attacked.
    """
    groups, positions, masses = defaultdict(list), end.positions.copy(), structure.masses
    for atom, own in enumerate(end.graph.neighbours):
        if len(own) == 1 and own == target.graph.neighbours[atom]:
            groups[own[0], masses[atom]].append(atom)
    is_near, (own_bonds, bonds) = (
        ~end.graph.farther_than(2),
        (e.graph.matrix() for e in (end, target)),
    )
    if is_placed:
        reacts = (bonds & ~own_bonds).any(axis=1)
        is_near[reacts] = (own_bonds | bonds | np.eye(len(bonds), dtype=bool))[reacts]
    unsettled = {atom for atoms in groups.values() if len(atoms) > 1 for atom in atoms}
    for (centre, _), atoms in groups.items():
        if 1 < len(atoms) <= 3:
            others = sorted(set(np.flatnonzero(is_near[centre]).tolist()) - unsettled)
            wanted, orders = target.positions[atoms + others], list(map(list, permutations(atoms)))
            misfits = [
                np.sum((laid_on(positions[order + others], wanted) - wanted) ** 2)
                for order in orders
            ]
            positions[atoms] = positions[orders[np.argmin(np.round(misfits, 2))]]
            unsettled -= set(atoms)
    return positions


def _encounters(structure: Structure, end: End, other: End) -> Iterator[tuple[float, End]]:
    """Bring its reacting atoms together in several ways, each with how badly they fit."""
    largest, *smaller = end.molecules
    random, reacting = np.random.default_rng(0), changed_bonds(end, other).ravel()
    hinges, site = _closing_hinges(structure, end, other), np.intersect1d(largest, reacting)
    for _ in range(ORIENTATIONS if smaller or hinges else 1):
        positions = _turned(end.positions, hinges, random.uniform(-np.pi, np.pi, len(hinges)))
        for atoms in (each for each in smaller if np.isin(each, reacting).any()):
            turned = Rotation.random(rng=random).apply(positions[atoms])
            place = positions[site if len(site) else largest].mean(axis=0) + random.normal(0, 3, 3)
            positions[atoms] = turned - turned.mean(axis=0) + place
        yield _in_contact(structure, end._replace(positions=positions), other, hinges)


def _fitted(
    structure: Structure, encounter: tuple[float, End], guest: End
) -> tuple[float, Floats, Floats]:
    """Give each molecule of the guest the twists and the place that its atoms have in the host."""
    misfit, host = encounter
    hinges = _hinges(structure, guest)
    chains = np.array([hinge.chain for hinge in hinges], int).reshape(-1, 4)
    for _ in range(2):  # twists decide how hydrogens are best numbered, and the other way round
        angles = dihedrals(host.positions, chains) - dihedrals(guest.positions, chains)
        guest = guest._replace(positions=_turned(guest.positions, hinges, angles))
        guest = guest._replace(positions=renumbered(structure, guest, host))
    for atoms in guest.molecules:
        guest.positions[atoms] = laid_on(guest.positions[atoms], host.positions[atoms])
    misfit += np.mean((guest.positions - host.positions) ** 2)
    clash, placed = _in_contact(structure, guest, host, _closing_hinges(structure, guest, host))
    return float(misfit + clash), host.positions, renumbered(structure, placed, host, True)


def _hinges(structure: Structure, end: End) -> list[Hinge]:
    """List the single bonds outside rings, each with the heaviest atoms beyond its ends."""
    graph, numbers, hinges = end.graph, structure.numbers, []
    is_single = stretches(numbers, end.positions, graph.pairs, None) > SINGLE_BOND
    for b, c in graph.pairs[:, is_single & (graph.degree[graph.pairs] > 1).all(axis=0)].T.tolist():
        if not (branch := graph.branch(b, c))[b]:
            a, d = (max(set(graph.neighbours[k]) - {b, c}, key=numbers.item) for k in (b, c))
            hinges.append(Hinge((a, b, c, d), branch))
    return hinges


def _closing_hinges(structure: Structure, end: End, other: End) -> list[Hinge]:
    """List those between two atoms of one molecule that are bonded in the other end."""
    labels, pairs = fragments(end.graph.pairs, len(structure)), changed_bonds(end, other)
    pairs = pairs[:, (labels[pairs[0]] == labels[pairs[1]]) & other.graph.matrix()[*pairs]]
    return [each for each in _hinges(structure, end) if np.diff(each.branch[pairs], axis=0).any()]


def _turned(positions: Floats, hinges: list[Hinge], angles: Floats) -> Floats:
    positions = positions.copy()
    for ((_, b, c, _), branch), angle in zip(hinges, angles, strict=True):
        axis = positions[c] - positions[b]
        positions[branch] = rotated(positions[branch], positions[c], axis, angle)
    return positions


def _in_contact(
    structure: Structure, end: End, other: End, hinges: list[Hinge]
) -> tuple[float, End]:
    """Move whole molecules and turn hinges, until the atoms that bond in the other end are near."""
    _, *smaller = end.molecules
    if not smaller and not hinges:
        return 0.0, end
    is_bonded = other.graph.matrix()
    first, second = pairs_in(end.graph.farther_than(3) | (is_bonded & end.graph.farther_than(2)))
    will_bond = is_bonded[first, second]
    wanted = covalent_radii[structure.numbers[[first, second]]].sum(axis=0)
    wanted += np.where(will_bond, APPROACH, CONTACT)

    def moved(motions: Floats) -> Floats:
        angles, rigid = np.split(motions, [len(hinges)])
        positions = _turned(end.positions, hinges, angles)
        for atoms, (turn, shift) in zip(smaller, rigid.reshape(-1, 2, 3), strict=True):
            centre = positions[atoms].mean(axis=0)
            turned = Rotation.from_rotvec(turn).apply(positions[atoms] - centre)
            positions[atoms] = turned + centre + shift
        return positions

    def misfits(motions: Floats) -> Floats:
        positions = moved(motions)
        gaps = np.linalg.norm(positions[first] - positions[second], axis=1) - wanted
        gaps = np.where(will_bond, gaps, gaps.clip(max=0))
        return np.concatenate([gaps, TETHER * (positions - end.positions).ravel()])

    fit = least_squares(misfits, np.zeros(len(hinges) + 6 * len(smaller)), ftol=1e-3, max_nfev=50)
    return float(np.sum(fit.fun[: len(first)] ** 2)), end._replace(positions=moved(fit.x))
