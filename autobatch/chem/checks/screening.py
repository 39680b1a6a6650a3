"""What the short distances of many small molecules show at once. It settles most of the checks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autobatch.chem.checks.geometry import SHORTEST_IN_BOHR
from autobatch.chem.checks.hydrogens import has_usual_bonds
from autobatch.chem.graph.bonds import (
    CHEMICAL_REACH,
    MAX_ALL_PAIRS_ATOMS,
    SLACK,
    lower_bond_matrix,
    reach_of,
)
from autobatch.core.structures import Structure

SIZE_STEP = 8
"""Atoms. Molecules within this of one another are padded to one size."""
NEAR_ORIGIN = 1e4
"""Å. Further out, the product of matrices would round the distances."""
FLAT = 0.01
"""Å from one plane, as a root mean square."""
_REACH = reach_of(np.arange(len(CHEMICAL_REACH)), slack=SLACK).clip(min=SHORTEST_IN_BOHR / 2)


class Screening(NamedTuple):
    shortest: float = 0.0
    """Å between two atoms; infinite if none are near, and 0 if it was not screened."""
    has_its_hydrogens: bool = False
    """True only if that is plain, and no atom has more neighbours than usual."""
    is_flat: bool = False


def screen(structures: Sequence[Structure]) -> list[Screening]:
    """The structures need not have passed any check."""
    alike, found = defaultdict(list), [Screening()] * len(structures)
    for row, structure in enumerate(structures):
        if 1 < (size := len(structure)) < MAX_ALL_PAIRS_ATOMS and not structure.periodic:
            alike[size // SIZE_STEP].append(row)
    for rows in alike.values():
        for row, screening in zip(rows, _together([structures[row] for row in rows]), strict=True):
            found[row] = screening
    return found


def _together(molecules: list[Structure]) -> list[Screening]:
    sizes = np.array([len(molecule.numbers) for molecule in molecules])
    real = np.arange(width := sizes.max()) < sizes[:, None]
    numbers, positions = np.zeros(real.shape, np.int64), np.zeros((*real.shape, 3))
    numbers[real] = np.concatenate([m.numbers for m in molecules]).clip(0, len(_REACH) - 1)
    positions[real] = np.concatenate([m.positions for m in molecules])
    sound = np.abs(positions).reshape(len(sizes), -1).max(axis=1) < NEAR_ORIGIN
    positions[~sound] = 0
    near = lower_bond_matrix(np.where(real & sound[:, None], _REACH[numbers], np.nan), positions)

    first, column = np.divmod(np.flatnonzero(near), width)
    pairs, points = np.array([first, first - first % width + column]), positions.reshape(-1, 3)
    links = points.take(pairs[0], axis=0) - points.take(pairs[1], axis=0)
    lengths, shortest = np.sqrt(np.vecdot(links, links)), np.where(sound, np.inf, 0)
    np.minimum.at(shortest, first // width, lengths)
    usual = has_usual_bonds(numbers.ravel(), pairs, lengths).reshape(real.shape).all(axis=1)
    centred = (positions - (positions.sum(axis=1) / sizes[:, None])[:, None]) * real[..., None]
    flat = np.linalg.eigvalsh(centred.mT @ centred)[:, 0] < sizes * FLAT**2
    return list(map(Screening, *(x.tolist() for x in (shortest, usual & sound, flat & sound))))
