"""A held twist of an amide or a double bond, which may have left a substituent behind.

One dihedral fixes only one substituent at each end. The end can turn pyramidal instead of turning,
towards either side, and which of these minima a relaxation finds depends on its start.
"""

import math
from collections.abc import Sequence

import numpy as np

from autobatch.chem.bonds import bonded_to, find_bonds, stretches
from autobatch.chem.dihedrals import dihedrals
from autobatch.chem.internal_coordinates import MET, InternalCoordinate
from autobatch.chem.periodic import lattice_of, minimum_image
from autobatch.core.flags import NEEDS_SCAN
from autobatch.core.results import Record
from autobatch.core.structures import FixedInternal, Floats, Ints

TWISTED = math.radians(35)
"""From flat. Nearer to it, only one minimum is left."""
PYRAMIDAL, LEFT_BEHIND = math.radians(15), math.radians(75)
"""By which an end's two substituents miss being opposite. An amine's miss it by 60°."""
SHORTER_IF_DOUBLE = 0.12
"""Å under covalent radii, which makes a C=C 1.40 Å."""


def flag_twisted_bonds(records: Sequence[Record]) -> None:
    for record in records:
        structure, outcome = record
        held = [each for each in structure.fixed_internals if len(each.atoms) == 4]
        if held and outcome.positions is not None:
            lattice = lattice_of(structure.cell, structure.pbc)
            bonds = find_bonds(structure.numbers, structure.positions, lattice)
            outcome.flags += (NEEDS_SCAN,) * any(_is_doubtful(record, h, bonds) for h in held)


def _is_doubtful(record: Record, held: FixedInternal, bonds: Ints) -> bool:
    structure, (_, near, far, _) = record.structure, held.atoms
    around = {atom: bonded_to(atom, bonds).tolist() for atom in (near, far)}
    if far not in around[near] or not set(structure.numbers[[near, far]].tolist()) <= {6, 7}:
        return False
    if max(map(len, around.values())) != 3:
        return False
    ends = [
        [first, own, other, second]
        for own, other in ((near, far), (far, near))
        if len(around[own]) == 3
        for first, second in [set(around[own]) - {other}]
    ]
    before, after = (_bends(record, x, ends) for x in (structure.positions, record.positions))
    turned = abs(InternalCoordinate(held, structure).shortfall(structure.positions)) > MET
    if not turned and np.abs(after - before).max() < PYRAMIDAL:
        return False  # whoever made the start has chosen its minimum
    bend, is_twisted = np.abs(after).max(), abs(math.sin(held.value)) > math.sin(TWISTED)
    if _is_double_or_amide(record, [near, far], bonds):
        return bool(is_twisted or bend > LEFT_BEHIND)
    is_enamine = sorted(structure.numbers[[near, far]].tolist()) == [6, 7] and len(ends) == 2
    return bool(is_enamine and is_twisted and bend > PYRAMIDAL)


def _bends(record: Record, positions: Floats, ends: list[list[int]]) -> Floats:
    """rad. How far each end is from flat, seen along the bond."""
    lattice = lattice_of(record.cell, record.structure.pbc)
    whole = minimum_image(positions - positions[ends[0][1]], lattice)
    return dihedrals(whole, np.array(ends)) % math.tau - math.pi


def _is_double_or_amide(record: Record, pair: list[int], bonds: Ints) -> bool:
    """A twisted amide bond is long, so it is told by the terminal O or S at its carbon."""
    numbers, lattice = record.structure.numbers, lattice_of(record.cell, record.structure.pbc)
    geometries = record.structure.positions, record.positions
    stretch = min(stretches(numbers, x, np.c_[pair], lattice)[0] for x in geometries)
    carbon, nitrogen = sorted(pair, key=numbers.__getitem__)
    beside = bonded_to(carbon, bonds)
    terminal = beside[np.bincount(bonds.ravel())[beside] == 1]
    is_amide = numbers[nitrogen] == 7 and np.isin(numbers[terminal], (8, 16)).any()
    return bool(is_amide or stretch < -SHORTER_IF_DOUBLE)
