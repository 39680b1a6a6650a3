"""Opening up an atom whose ligands are so crowded that a relaxation would break its bonds.

RDKit embeds SF₆ or a phosphorane with angles of 30°, and two ligands then leave as F₂. In a flat
drawing a carbon has its four bonds in one plane, and cyclobutane falls into two ethylenes.
"""

import numpy as np
from ase.data import covalent_radii

from autobatch.chem.elements import HYPERVALENT, METAL
from autobatch.chem.graph.bond_graph import BondGraph
from autobatch.chem.graph.bonds import find_bonds, squared_distances, stretches
from autobatch.core.structures import Bools, Floats, Ints

MAX_OPENED_ATOMS = 1000
COLLAPSED = np.cos(np.radians(60))
"""The cosine of the widest angle between ligands that counts. IF₇ has 72°."""
CLEARANCE = 0.9
"""Å beyond covalent radii that other atoms are kept apart."""
TETRAHEDRAL = -1 / 3
"""The angle's cosine."""
DRAWN_BOND = 1.5
"""Å."""
MAX_LOOSE_HYDROGENS = 3
"""A few bonds may be stretched on purpose."""
UNCLEAR_DRAWING = (
    "it is a flat drawing, whose bonds cannot be told from its distances; "
    "give its SMILES or SDF to `relax search`"
)

_MAX_BONDS = np.full(len(METAL), 99)
_MAX_BONDS[[1, 6, 7, 8, 9, 17, 35]] = 1, 4, 3, 2, 1, 1, 1
"""The most bonds that an atom of a ligand can have."""


def opened(numbers: Ints, positions: Floats, stated: Ints | None) -> Floats | None:
    """Return positions in which the ligands are at right angles or more, or None if no atom is
    collapsed. All other bonds and angles stay as they are."""
    if not 5 < len(numbers) <= MAX_OPENED_ATOMS or not HYPERVALENT[numbers].any():
        return None
    bonds = _without_clashes(numbers, positions) if stated is None else stated
    bonded = BondGraph.of(len(numbers), bonds).matrix()
    crowded = np.flatnonzero(HYPERVALENT[numbers] & (bonded.sum(axis=1) > 4)).tolist()
    centres = [atom for atom in crowded if _is_collapsed(atom, positions, bonded)]
    if not centres:
        return None
    distances, radii = np.sqrt(squared_distances(positions)), covalent_radii[numbers]
    others = np.delete(bonded, centres, axis=0).astype(float)
    kept = bonded | (others.T @ others > 0)
    least = radii[:, None] + radii + CLEARANCE
    for centre in centres:
        ligands, lengths = bonded[centre], distances[centre, bonded[centre]]
        least[np.ix_(ligands, ligands)] = np.hypot(lengths[:, None], lengths)
    return _on_springs(positions, np.where(kept, distances, least), kept)


def lifted(numbers: Ints, positions: Floats) -> Floats | None:
    """Return positions in which a flat molecule's carbons and nitrogens with four bonds are
    tetrahedral, or None if its bonds are unclear. With metals or boron they may truly be flat."""
    if METAL[numbers].any() or 5 in numbers or 6 not in numbers:
        return positions
    positions = _with_hydrogens_drawn_in(numbers, positions)
    graph = BondGraph.of(len(numbers), find_bonds(numbers, positions))
    bonded, degree = graph.matrix().astype(float), graph.degree
    if np.count_nonzero(degree[numbers == 1] == 0) > MAX_LOOSE_HYDROGENS:
        return None
    centres = np.flatnonzero(np.isin(numbers, (6, 7)) & (degree == 4))
    if not centres.size:
        return positions
    distances, radii = np.sqrt(squared_distances(positions)), covalent_radii[numbers]
    paths = bonded @ bonded
    kept = bonded + paths > 0
    lengths = np.where(kept, distances, radii[:, None] + radii + CLEARANCE)
    for centre in centres:
        arms = distances[centre] * bonded[centre]
        products = np.outer(arms, arms)
        spans = np.sqrt(arms[:, None] ** 2 + arms**2 - 2 * TETRAHEDRAL * products)
        in_no_small_ring = (paths == 1) & (bonded == 0)
        lengths = np.where((products > 0) & in_no_small_ring, spans, lengths)
    nudge = np.random.default_rng(0).normal(0, 0.05, positions.shape)
    return _on_springs(positions + nudge, lengths, kept)


def _with_hydrogens_drawn_in(numbers: Ints, positions: Floats) -> Floats:
    """RDKit draws every bond equally long, and a hydrogen is then bonded to nothing."""
    hydrogens, others = np.flatnonzero(numbers == 1), np.flatnonzero(numbers > 1)
    if len(hydrogens) < 2:
        return positions
    misses = np.abs(np.sqrt(squared_distances(positions))[np.ix_(hydrogens, others)] - DRAWN_BOND)
    if misses.min(axis=1).max() > 0.01:
        return positions
    parents, positions = others[misses.argmin(axis=1)], positions.copy()
    shares = (covalent_radii[numbers[parents], None] + covalent_radii[1]) / DRAWN_BOND
    positions[hydrogens] = positions[parents] + shares * (positions[hydrogens] - positions[parents])
    return positions


def _without_clashes(numbers: Ints, positions: Floats) -> Ints:
    """Find the bonds, less those that give a ligand too many."""
    bonds = find_bonds(numbers, positions)
    degree = np.bincount(bonds.ravel(), minlength=len(numbers))
    is_centre = HYPERVALENT[numbers] & (degree > 4)
    if 5 in numbers or not is_centre.any():  # a carborane's atoms do have that many
        return bonds[:, :0]
    is_ligand = np.isin(np.arange(len(numbers)), bonds[::-1][is_centre[bonds]])
    order = np.lexsort([-stretches(numbers, positions, bonds, None), ~is_ligand[bonds].all(axis=0)])
    kept = np.ones(len(order), bool)
    for bond in order[~is_centre[bonds[:, order]].any(axis=0)]:
        pair = bonds[:, bond]
        if (degree[pair] > _MAX_BONDS[numbers[pair]]).any():
            kept[bond] = False
            degree[pair] -= 1
    return bonds[:, kept]


def _is_collapsed(centre: int, positions: Floats, bonded: Bools) -> bool:
    ligands = np.flatnonzero(bonded[centre])
    arms = positions[ligands] - positions[centre]
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    return bool(np.triu((arms @ arms.T > COLLAPSED) & ~bonded[np.ix_(ligands, ligands)], 1).any())


def _on_springs(positions: Floats, lengths: Floats, pulling: Bools) -> Floats:
    """Relax springs of these lengths between all pairs. Those that are not `pulling` only push."""
    from scipy.optimize import minimize

    def energy_and_gradient(flat: Floats) -> tuple[float, Floats]:
        points = flat.reshape(-1, 3)
        distances = np.sqrt(squared_distances(points)).clip(min=1e-6)
        strain = np.where(pulling | (distances < lengths), distances - lengths, 0)
        np.fill_diagonal(strain, 0)
        tension = strain / distances
        gradient = tension.sum(axis=1)[:, None] * points - tension @ points
        return float((strain**2).sum() / 4), gradient.ravel()

    found = minimize(energy_and_gradient, positions.ravel(), jac=True, method="L-BFGS-B")
    return np.asarray(found.x).reshape(-1, 3)
