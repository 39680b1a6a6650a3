"""From sampled evaluations to what the model Hessian is fitted to: steps and changes of gradient.

Each step leads from an evaluated geometry to the minimum, or to the last point on the way there
that one step could reach. So the fit learns the step that the optimiser should have taken.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from autobatch.device.rows import padded
from autobatch.optimize.coordinates.environments import Environments
from autobatch.optimize.coordinates.internals import Internals
from autobatch.optimize.coordinates.molecule_primitives import MoleculePrimitives
from autobatch.optimize.coordinates.tables import Primitives, Tables
from autobatch.optimize.freedom import DegreesOfFreedom
from autobatch.optimize.layout import Layout, capacity

BATCH = 32
LONGEST_MOVE = 0.8
"""Å that any atom moves in a step."""
MOST_FROM_A_PATH = 14


class SampledSecant(NamedTuple):
    numbers: np.ndarray
    positions: np.ndarray
    """(2, N, 3) At the start of the step and at its end."""
    forces: np.ndarray
    label: str


class Batch(NamedTuple):
    primitives: Primitives
    """With the simple model's constants."""
    environments: Environments
    layout: Layout
    system: Internals
    positions: Tensor
    step: Tensor
    """(B, Q)"""
    pull: Tensor
    """(B, N, 3) The forces at the start less those at the end, which turn with the bonds."""
    work: Tensor
    """(B,) The product of the two."""
    labels: list[str]


def secants_in(path: Path) -> Iterator[SampledSecant]:
    with np.load(path) as stored:
        numbers, x, forces = stored["numbers"], stored["positions"], stored["forces"]
        last, kind = int(stored["steps"]) - 1, path.name.split("_")[0]
    for start in np.linspace(0, last - 1, min(last, MOST_FROM_A_PATH)).round().astype(int):
        moves = np.linalg.norm(x[start + 1 : last + 1] - x[start], axis=2).max(axis=1)
        ends = [start, start + max(np.cumprod(moves < LONGEST_MOVE).sum(), 1)]
        yield SampledSecant(numbers, x[ends], forces[ends], f"{kind}, steps")
    for start in range(last + 1, len(x)):
        yield SampledSecant(numbers, x[[start, last]], forces[[start, last]], f"{kind}, at random")


def listed(secants: Sequence[SampledSecant]) -> MoleculePrimitives:
    n = int(capacity(max(len(s.numbers) for s in secants)))
    numbers = padded([s.numbers for s in secants], n)
    return MoleculePrimitives.of(numbers, padded([s.positions[0] for s in secants], n), numbers > 0)


def batch_of(secants: Sequence[SampledSecant], layout: Layout) -> Batch:
    molecules = listed(secants)
    primitives = molecules.primitives(molecules.nearest(layout.pairs))
    free = torch.from_numpy(molecules.topology.real)[..., None].expand(-1, -1, 3)
    system = Internals.of(Tables.of(primitives, layout), DegreesOfFreedom(free))
    x, forces = (
        [torch.from_numpy(padded([s[field][end] for s in secants], layout.atoms)) for end in (0, 1)]
        for field in (1, 2)
    )
    start, end = map(system.at, x)
    step, left = end.step_from(start.values), end.slope(forces[1]).gradient
    pull = forces[0] + start.to_cartesian(left)
    environments = Environments.of(molecules.topology, molecules.relations, primitives)
    work, labels = -vecdot(step, start.slope(pull).gradient), [s.label for s in secants]
    return Batch(primitives, environments, layout, system, x[0], step, pull, work, labels)


def batches(paths: Sequence[Path], random: np.random.Generator) -> list[Batch]:
    """Each has one layout, and many different molecules."""
    groups = defaultdict(list)
    for own in filter(None, (list(secants_in(path)) for path in paths)):
        for secant, crowding in zip(own, listed(own).crowding().tolist(), strict=True):
            groups[Layout(int(capacity(len(secant.numbers))), crowding)].append(secant)
    return [
        batch_of([secants[row] for row in rows], layout)
        for layout, secants in groups.items()
        if layout.internal
        for rows in np.array_split(random.permutation(len(secants)), -(-len(secants) // BATCH))
    ]
