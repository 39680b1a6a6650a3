"""An upper estimate of the optimiser's memory: its state, and the temporaries of a step."""

from collections.abc import Sequence

import numpy as np

from autobatch.core.settings import Settings
from autobatch.core.start import Goal
from autobatch.core.structures import Ints, Structure
from autobatch.optimize import layout
from autobatch.optimize.objective import Objective, Way
from autobatch.optimize.phases import phases_for
from autobatch.optimize.steps.lbfgs import MEMORY

PER_COORDINATE = 4 * MEMORY + 40
"""The history is two arrays, and both exist twice while a bucket is selected or joined."""
DENSE_COPIES = 4
"""So many matrices of Q × 3R exist at once in a step to a saddle."""


def bytes_needed(
    structures: Sequence[Structure], settings: Settings, goal: Goal = Goal.AS_SET
) -> Ints:
    """Estimate the peak for each checked structure on its way to a goal."""
    objective = Objective.of(goal, settings)
    sizes, constraints, _, lattice, internal = layout.Dimensions.of(structures, objective)
    phases, atoms = phases_for(objective), layout.capacity(sizes)
    rows = atoms + 3 * lattice
    floats = 3 * rows * PER_COORDINATE + 3 * np.minimum(atoms, layout.MAX_DENSE_ATOMS) ** 2
    floats += 4 * MEMORY**2 + constraints * (18 * rows + 3 * constraints + 200)
    floats += sum(phase.extra_floats(rows) for phase in phases)

    angles = int((layout.BENDS_PER_ATOM + layout.TORSIONS_PER_ATOM) * layout.CROWDINGS[-1]) * atoms
    most = layout.PAIRS_PER_ATOM * layout.CROWDINGS[-1] * atoms
    pairs = np.where(
        lattice, layout.CRYSTAL_PAIRS_PER_ATOM * atoms, np.minimum(most, atoms**2 // 2)
    )
    model = (pairs + angles) * (PER_COORDINATE + 80 * lattice) + 150 * angles + 6 * (3 * rows) ** 2
    if objective.way is Way.TO_SADDLE:
        model += DENSE_COPIES * (pairs + angles) * 3 * rows
    modelled = np.any([phase.in_internals(internal, sizes) for phase in phases], axis=0)
    modelled &= lattice | [not structure.periodic for structure in structures]
    return np.asarray(8 * (floats + model * modelled), np.int64)
