"""Which atoms are bonded, from distances alone.

Two atoms are bonded when they are closer than the sum of their reaches. The threshold is the
caller's: a reach is a multiple of the covalent radius, plus half of any slack.

Pairs are the columns of a (2, ·) array, sorted, with the lower atom first.
"""

from collections.abc import Iterator

import numpy as np
from ase.data import covalent_radii

from autobatch.chem.elements import BRIDGED_BY_HYDROGEN, IONIC
from autobatch.chem.geometry.periodic import images_within, minimum_image
from autobatch.core.structures import Bools, Floats, Ints

SLACK = 0.3
"""Å beyond the sum of covalent radii. It spans F–F, but not the cage of a bicyclopentane."""
BONDED = 1.3
"""To the optimiser, atoms are bonded under this multiple of the sum of their covalent radii."""
PARTIAL_BOND = (1.05, 1.2, 1.45, 1.7), (0, 1, 1, 0)
"""Multiples of the covalent length, and how likely a bond that long is to be reacting."""
ACROSS_ANGLE = 1.35
"""Two neighbours of one atom are often no further apart than this multiple without reacting."""
MAX_ALL_PAIRS_ATOMS = 200
"""Atoms. Above this a tree is quicker."""


def reach_of(
    numbers: Ints, *, scale: float = 1.0, slack: float = 0.0, among: Bools | bool = True
) -> Floats:
    """Return reaches in Å. Atoms not `among` those that bond, such as padding, get NaN."""
    return np.where(among, scale * covalent_radii[numbers] + slack / 2, np.nan)


CHEMICAL_REACH = reach_of(np.arange(len(IONIC)), slack=SLACK, among=~IONIC)
"""The reaches by atomic number. An ion changes its site with the conformer, so it has no bonds."""


def lower_bond_matrix(reach: Floats, positions: Floats) -> Bools:
    """(..., N, N) Mark each bond of padded molecules once, under the diagonal.

    r² < (a + b)² expands into one product of matrices, with the reach as a fourth axis.
    """
    centred = positions - positions[..., :1, :]
    own, one = (np.vecdot(centred, centred) - reach**2) / 2, np.ones_like(reach)
    axes = [*np.moveaxis(centred, -1, 0), reach]
    left, right = np.stack([*axes, own, one], axis=-1), np.stack([*axes, -one, -own], axis=-2)
    return np.asarray((left @ right > 0) & np.tri(reach.shape[-1], k=-1, dtype=bool))


def squared_distances(positions: Floats) -> Floats:
    """(N, N) Importing SciPy's `cdist` takes as long as it would save on 100,000 molecules."""
    axes = positions.T.copy()
    gaps = axes[:, :, None] - axes[:, None, :]
    return np.asarray(np.einsum("kij,kij->ij", gaps, gaps))


def _small_bond_matrix(reach: Floats, positions: Floats) -> Bools:
    """For one small molecule, this takes less time than `lower_bond_matrix`."""
    return squared_distances(positions) < (reach[:, None] + reach) ** 2


def pairs_in(bonded: Bools) -> Ints:
    """List the pairs of one (N, N) bond matrix."""
    first, second = np.divmod(bonded.ravel().nonzero()[0], len(bonded))
    return np.array([first, second]).compress(first < second, axis=1)


def bonded_pairs(reach: Floats, positions: Floats, lattice: Floats | None = None) -> Ints:
    """List the pairs in reach in one structure of any size, through any periodic image."""
    count = len(reach)
    if lattice is None and count <= MAX_ALL_PAIRS_ATOMS:
        return pairs_in(_small_bond_matrix(reach, positions))
    first, second, _ = bond_vectors(reach, positions, lattice)
    return np.array(np.divmod(np.unique((first * count + second)[first < second]), count))


def bond_vectors(
    reach: Floats, positions: Floats, lattice: Floats | None = None
) -> tuple[Ints, Ints, Floats]:
    """Return the start, end and vector of each bond, from both ends and to every image in reach."""
    count = len(reach)
    if lattice is None and count <= MAX_ALL_PAIRS_ATOMS:
        bonded = _small_bond_matrix(reach, positions) & ~np.eye(count, dtype=bool)
        first, second = bonded.nonzero()
        return first, second, positions.take(second, axis=0) - positions.take(first, axis=0)
    from scipy.spatial import KDTree

    longest = 2 * np.nanmax(reach, initial=0)
    atoms, _, points = images_within(longest, positions, lattice)
    near = KDTree(points[:count]).sparse_distance_matrix(
        KDTree(points), longest, output_type="ndarray"
    )
    near = near[(near["i"] != near["j"]) & (near["v"] < reach[near["i"]] + reach[atoms[near["j"]]])]
    near = near[near["i"].argsort(stable=True)]
    return near["i"], atoms[near["j"]], points[near["j"]] - points[near["i"]]


def unwrapped(reach: Floats, positions: Floats, lattice: Floats) -> tuple[Floats, Bools]:
    """Move atoms by cell vectors until each molecule is whole.

    Also mark the atoms of any endless part, whose bonds lead from an atom to its own image.
    """
    first, second, vectors = bond_vectors(reach, positions, lattice)
    parts, whole = fragments(np.array([first, second]), len(reach)), positions.copy()
    placed = parts == np.arange(len(reach))
    while (onward := placed[first] & ~placed[second]).any():
        whole[second[onward]] = whole[first[onward]] + vectors[onward]
        placed[second[onward]] = True
    unclosed = ~np.isclose(whole[first] + vectors, whole[second], atol=1e-3).all(axis=1)
    return whole, np.isin(parts, parts[first[unclosed]])


def find_bonds(numbers: Ints, positions: Floats, lattice: Floats | None = None) -> Ints:
    """List the bonds that a chemist would draw.

    A hydrogen keeps only its tightest bond, so a clash or a short hydrogen bond is none.
    """
    pairs = bonded_pairs(CHEMICAL_REACH[numbers], positions, lattice)
    crowded = shared_hydrogens(numbers, pairs)
    if not crowded.any():
        return pairs
    stretch = stretches(numbers, positions, pairs, lattice)
    ordinary = ~BRIDGED_BY_HYDROGEN[numbers[pairs]].any(axis=0)
    kept = np.ones(len(stretch), dtype=bool)
    for hydrogen in np.flatnonzero(crowded):
        own = np.flatnonzero((pairs == hydrogen).any(axis=0) & ordinary)
        kept[own[stretch[own].argsort()[1:]]] = False
    return pairs[:, kept]


def partial_bonds(numbers: Ints, positions: Floats) -> Floats:
    """(N, N) Rate from 0 to 1, under the diagonal, how much each pair looks half bonded."""
    radii = covalent_radii[numbers]
    lengths = np.sqrt(squared_distances(positions)) / (radii[:, None] + radii)
    bonded = (lengths < BONDED) & (lengths > 0)
    is_angle = bonded @ bonded & (lengths > ACROSS_ANGLE)
    return np.tril(np.interp(lengths, *PARTIAL_BOND) * ~is_angle, -1)


def group_by_bonds(numbers: Ints, geometries: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Yield each set of bonds among (·, N, 3) geometries, with the places of those that have it."""
    left, reach = np.arange(len(geometries)), CHEMICAL_REACH[numbers]
    if together := len(left) > 1 and len(numbers) <= MAX_ALL_PAIRS_ATOMS:
        contacts = lower_bond_matrix(reach[None].repeat(len(left), axis=0), geometries)
    while len(left):
        bonds, same = find_bonds(numbers, geometries[left[0]]), left == left[0]
        if together and np.count_nonzero(contacts[left[0]]) == bonds.shape[1]:  # none was dropped
            same = (contacts[left] == contacts[left[0]]).all(axis=(1, 2))
        yield bonds, left[same]
        left = left[~same]


def is_among(pairs: Ints, others: Ints) -> Bools:
    """Mark the pairs that are in both lists. On so few, a set is quicker than `np.isin`."""
    known = set(zip(*others.tolist(), strict=True))
    return np.array([pair in known for pair in zip(*pairs.tolist(), strict=True)], bool)


def shared_hydrogens(numbers: Ints, pairs: Ints) -> Bools:
    return np.asarray((numbers == 1) & (np.bincount(pairs.ravel(), minlength=len(numbers)) > 1))


def stretches(numbers: Ints, positions: Floats, pairs: Ints, lattice: Floats | None) -> Floats:
    """Return the Å by which each pair is farther apart than the sum of its covalent radii."""
    vectors = minimum_image(positions[pairs[1]] - positions[pairs[0]], lattice)
    return np.asarray(np.linalg.norm(vectors, axis=1) - covalent_radii[numbers[pairs]].sum(axis=0))


def fragments(pairs: Ints, count: int) -> Ints:
    """Label each atom with the lowest that it is connected to. Pairs may be in any order."""
    label = np.arange(count)
    while ((first := label[pairs[0]]) != (second := label[pairs[1]])).any():
        np.minimum.at(label, np.maximum(first, second), np.minimum(first, second))
        label = label[label[label]]
    return label
