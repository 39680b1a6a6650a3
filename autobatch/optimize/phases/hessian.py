"""All harmonic frequencies of converged structures, and the push off a saddle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor, from_numpy

from autobatch.chem.geometry.symmetry import is_linear
from autobatch.chem.graph.rotors import find_tops
from autobatch.chem.units import KCAL
from autobatch.core.flags import CURVATURE_UNKNOWN, FREQUENCIES_UNCERTAIN, IMAGINARY, SADDLE
from autobatch.core.result_keys import FREQUENCIES, LOWEST_FREQUENCY, ROTOR_SHARES, ROTORS
from autobatch.core.results import NOISE, Outcome, Status
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import Rows, padded, upload
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.curvature.davidson import pushed_along
from autobatch.optimize.curvature.finite_differences import FiniteDifferences
from autobatch.optimize.curvature.normal_modes import NormalModes
from autobatch.optimize.phases.curvature import Curvature, masses_and_rigid_motions
from autobatch.optimize.phases.orientation import feels_torque
from autobatch.optimize.phases.phase import Routing
from autobatch.optimize.steps.iterate import Iterate

NOTABLE_DOUBT, MOST_DOUBT = 0.1 * KCAL, 0.5 * KCAL
"""Of a free energy. Past the first it is flagged, and past the second no success."""
TOO_UNCERTAIN = (
    "The forces are too noisy for frequencies, and the free energy may be off by {:.1f} kcal/mol; "
    "converge the potential further, or try another model."
)


@dataclass
class HessianReadback(Rows):
    valid: Any
    modes: Any
    sums: Any
    """These two have only the rows whose last displacement this was."""


@dataclass
class Hessian(Curvature):
    differences: FiniteDifferences

    @staticmethod
    def extra_floats(rows: Ints) -> Ints:
        return 8 * (3 * rows) ** 2

    @classmethod
    def entered_by(cls, bucket: Bucket) -> Iterator[Self]:
        """The model's modes are found on the host, since `eigh` would wait for a card."""
        host, device = bucket.host, bucket.iterate.positions.device
        on_host = Iterate.starting(from_numpy(host.positions), from_numpy(host.real))
        for part in super().entered_by(Bucket(host, on_host)):
            iterate = bucket.part(np.isin(host.tickets, part.host.tickets)).iterate
            differences = part.differences.map(
                lambda x: upload(x.numpy(), device) if isinstance(x, Tensor) else x
            )
            yield cls(part.host, iterate, differences)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, positions = bucket.host, bucket.iterate.positions
        masses, rigid = masses_and_rigid_motions(host)
        for row in _linear_molecules(host):
            rigid[row, 0] = 0.0  # What is left of a bend is no reason to turn about the axis.
        tables = map(from_numpy, (masses, rigid))
        return cls(host, bucket.iterate, FiniteDifferences.starting(system, positions, *tables))

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> HessianReadback:
        self.host.displacements += 1
        (differences := self.differences).judge(self.iterate, energies, forces)
        last = upload(np.flatnonzero(differences.taken >= differences.needed), forces.device)
        return HessianReadback(differences.valid, differences.modes[last], differences.sums[last])

    def route(self, readback: HessianReadback) -> Routing:
        complete = self.differences.taken >= self.differences.needed
        for outcome in self.host.outcomes[~readback.valid]:
            outcome.flags = (CURVATURE_UNKNOWN, *outcome.flags)
        each = zip(np.flatnonzero(complete).tolist(), readback.modes, readback.sums, strict=True)
        found = {row: self.normal_modes(row, *rest) for row, *rest in each if readback.valid[row]}
        done = complete | ~readback.valid
        return note_or_push(self, self.differences.system, found, done, averaged=False)

    def advance(self) -> None:
        self.iterate.trial = self.differences.displaced(self.iterate.positions)

    def normal_modes(self, row: int, moves: Floats, sums: Floats) -> NormalModes:
        structure, outcome = self.host.structures[row], self.host.outcomes[row]
        masses, used = structure.masses.repeat(3), moves.any(axis=1)
        basis, products = moves[used, : len(masses)], sums[used, : len(masses)]
        products /= self.differences.taken[row]
        modes = NormalModes.of(basis, products, masses, outcome.forces.ravel())
        if not _is_free(self.host, row):
            return modes
        return modes.with_tops(find_tops(structure.numbers, outcome.positions), outcome.positions)


def note_or_push(
    phase: Curvature,
    system: CoordinateSystem,
    found: dict[int, NormalModes],
    done: Bools,
    averaged: bool,
) -> Routing:
    """Give each of these rows its frequencies, or push it off its saddle.

    It is also pushed once off the top of a free rotor, and along a slightly imaginary mode unless
    that may be a ripple that has not been `averaged` out yet.
    """
    host, may_move, downhill = phase.host, phase.may_move(), {}
    for row, modes in found.items():
        is_smooth = averaged or not feels_torque(host.outcomes[row])
        is_shallow = is_smooth and _is_free(host, row) and modes.curves_down
        worth_a_try = not host.pushes[row] and (is_shallow or (modes.frequencies < -NOISE).any())
        if may_move[row] and (modes.is_saddle or worth_a_try):
            downhill[row], host.modes[row] = modes.downhill(), None
        else:
            _note(host.outcomes[row], modes, host.structures[row].masses)
            host.modes[row] = modes
            if modes.doubt > MOST_DOUBT and host.settings.max_steps != 0 and _is_free(host, row):
                outcome, doubt = host.outcomes[row], modes.doubt / KCAL
                outcome.status, outcome.reason = Status.UNCONVERGED, TOO_UNCERTAIN.format(doubt)
    if downhill:
        rows, moves = np.array(list(downhill)), list(downhill.values())
        along = upload(padded(moves, 3 * host.layout.rows), phase.iterate.positions.device)
        phase.move(rows, pushed_along(along, system.select(rows), phase.iterate.select(rows)))
    pushed = np.isin(np.arange(len(phase)), list(downhill))
    return Routing(staying=~done, passing=done & ~pushed, restarting=pushed, displaced=True)


def _is_free(host: HostState, row: int) -> bool:
    return bool(host.isolated[row]) and not host.structures[row].fixed_internals


def _linear_molecules(host: HostState) -> list[int]:
    rows = np.flatnonzero(host.isolated).tolist()
    return [r for r in rows if is_linear(host.positions[r, : host.sizes[r]])]


def _note(outcome: Outcome, modes: NormalModes, masses: Floats) -> None:
    """In place of any that it has."""
    frequencies = outcome.keys[FREQUENCIES] = np.sort(modes.frequencies).round(2) + 0.0
    outcome.flags = tuple(f for f in outcome.flags if f not in (IMAGINARY, FREQUENCIES_UNCERTAIN))
    if len(frequencies):
        outcome.keys[LOWEST_FREQUENCY] = round(float(frequencies[0]), 1)
    if modes.tops:
        rotors, shares = modes.hindered_rotors(masses)
        outcome.keys[ROTORS] = rotors.round(5).ravel() + 0.0
        outcome.keys[ROTOR_SHARES] = shares[modes.frequencies.argsort()].round(4)
    if modes.doubt > NOTABLE_DOUBT:
        outcome.flags = (FREQUENCIES_UNCERTAIN, *outcome.flags)
    if modes.curves_down:
        outcome.flags = (SADDLE if modes.is_saddle else IMAGINARY, *outcome.flags)
