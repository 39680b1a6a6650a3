"""All frequencies of converged structures, from little more than one displacement for each.

A one-sided difference along a single mode takes in all of that mode's anharmonicity. So every
displacement goes a short way along all of the model's modes at once, each with a harmonic of its
own. The forces' share in that harmonic is the mode's row of the Hessian. What is quadratic in a
mode lands in other harmonics, and mostly in the constant one, which is not used.

The path is curved and the gradients are compared in internal coordinates. Otherwise the force of
a stretched bond, turned by a torsion, would outweigh the force of that torsion.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, from_numpy

from autobatch.chem.geometry.superposition import is_linear
from autobatch.chem.graph.rotors import find_tops
from autobatch.chem.units import KCAL
from autobatch.core.flags import CURVATURE_UNKNOWN, FREQUENCIES_UNCERTAIN, IMAGINARY, SADDLE
from autobatch.core.result_keys import FREQUENCIES, LOWEST_FREQUENCY, ROTOR_SHARES, ROTORS
from autobatch.core.results import NOISE, Outcome, Status
from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import Rows, finite_rows, padded, upload, where_rows
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.curvature.matrices import white_noise
from autobatch.optimize.curvature.normal_modes import NormalModes
from autobatch.optimize.layout import Way
from autobatch.optimize.outcomes import note_mode
from autobatch.optimize.phases.phase import (
    Curvature,
    Routing,
    inverse_model_hessian,
    masses_and_rigid_motions,
)
from autobatch.optimize.steps.iterate import Iterate

SPARE = 6
"""Displacements beyond the number of modes, which is doubled at the most."""
STRAIN = 0.002
"""√eV. The root mean square along each mode: the model expects half its square in energy."""
SOFTEST, STIFFEST = 0.02, 1e5
"""eV/Å². A softer mode of the model is displaced no further, and a stiffer one is held."""
NOTABLE_DOUBT, MAX_DOUBT = 0.1 * KCAL, 0.5 * KCAL
"""A free energy whose doubt is past the first is flagged, and past the second is no success."""
LEAST_TORQUE = 2e-4
"""eV/rad. Rounding leaves less."""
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
    modes: Tensor
    """(B, 3R, 3R) Each row is the move along one, in Å. The softest come first, and zeros last."""
    sums: Tensor
    """(B, 3R, 3R) The sums of the gradients, weighted as each mode was displaced."""
    needed: Ints
    """(B,) How many displacements. It is even."""
    taken: Ints
    valid: Tensor
    """(B,) False once an evaluation or a factorisation has failed, after which nothing is known."""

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
            tensors = part.modes, part.sums, part.valid
            modes, sums, valid = (upload(tensor.numpy(), device) for tensor in tensors)
            system = part.system.map(lambda tensor: upload(tensor.numpy(), device))
            yield cls(part.host, iterate, system, modes, sums, part.needed, part.taken, valid)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        host, iterate = bucket.host, bucket.iterate
        inverse = _without_rigid_motions(inverse_model_hessian(system.at(iterate.positions)), host)
        valid = finite_rows(inverse)  # `eigh` would raise for the whole bucket.
        modes = _scaled_modes(where_rows(valid, inverse, 0.0)) * system.dof.free.flatten(1)[:, None]
        count = modes.any(dim=2).sum(dim=1).numpy()
        needed = count + np.minimum(SPARE - count % 2, count)
        sums = torch.zeros_like(modes)
        return cls(host, iterate, system, modes, sums, needed, np.zeros_like(needed), valid)

    def weights(self) -> Tensor:
        """(B, 3R) Each mode's weight in the present displacement: a row of the Hartley transform.

        The softer modes get the odd harmonics, which a product of two such cannot imitate.
        """
        period, odd = self.needed.clip(min=1)[:, None], 2 * np.arange(self.modes.shape[1]) + 1
        harmonics = np.where(odd < period, odd, odd + 1 - period)
        angles = 2 * np.pi * harmonics * self.taken[:, None] / period
        return upload(np.cos(angles) + np.sin(angles), self.modes.device)

    def advance(self) -> None:
        local = self.system.at(self.iterate.positions)
        move = (self.weights()[:, None] @ self.modes).view_as(local.positions)
        self.valid = self.valid & self.displace(local, local.to_internal(move))

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> HessianReadback:
        self.host.displacements += 1
        internal = self.system.at(self.iterate.trial).gradient(forces)
        gradient = self.system.at(self.iterate.positions).to_cartesian(internal).flatten(1)
        self.valid = self.valid & energies.isfinite() & finite_rows(gradient)
        self.sums.addcmul_(self.weights()[..., None], gradient[:, None])
        self.taken = self.taken + 1
        last = upload(np.flatnonzero(self.taken >= self.needed), forces.device)
        return HessianReadback(self.valid, self.modes[last], self.sums[last])

    def route(self, readback: HessianReadback) -> Routing:
        complete = self.taken >= self.needed
        for outcome in self.host.outcomes[~readback.valid]:
            outcome.flags = (CURVATURE_UNKNOWN, *outcome.flags)
        each = zip(np.flatnonzero(complete).tolist(), readback.modes, readback.sums, strict=True)
        found = {row: self.normal_modes(row, *rest) for row, *rest in each if readback.valid[row]}
        done = complete | ~readback.valid
        return note_or_push(self, found, done, averaged=False)

    def normal_modes(self, row: int, moves: Floats, sums: Floats) -> NormalModes:
        structure, outcome = self.host.structures[row], self.host.outcomes[row]
        masses, used = structure.masses.repeat(3), moves.any(axis=1)
        basis, products = moves[used, : len(masses)], sums[used, : len(masses)]
        products /= self.taken[row]
        modes = NormalModes.of(basis, products, masses, outcome.forces.ravel())
        modes = modes._replace(order=int(self.host.objective.way is Way.TO_SADDLE))
        if not _is_free(self.host, row):
            return modes
        return modes.with_tops(find_tops(structure.numbers, outcome.positions), outcome.positions)


def note_or_push(
    phase: Curvature, found: dict[int, NormalModes], done: Bools, averaged: bool
) -> Routing:
    """Give each of these rows its frequencies, or push it off its saddle.

    It is also pushed once off the top of a free rotor, and along a slightly imaginary mode unless
    that may be a ripple that has not been `averaged` out yet.
    """
    host, may_move, downhill = phase.host, phase.may_move(), {}
    for row, modes in found.items():
        is_smooth = averaged or not feels_torque(host.outcomes[row])
        is_shallow = is_smooth and _is_free(host, row) and modes.curves_down
        is_imaginary = (modes.frequencies[modes.order :] < -NOISE).any()
        worth_a_try = not host.pushes[row] and (is_shallow or is_imaginary)
        if may_move[row] and (modes.is_saddle or worth_a_try):
            downhill[row], host.modes[row] = modes.downhill(), None
            if modes.order:
                phase.keep_climbing(row, modes.moves[0])
        else:
            _note(host.outcomes[row], modes, host.structures[row].masses)
            host.modes[row] = modes
            if modes.doubt > MAX_DOUBT and host.settings.max_steps != 0 and _is_free(host, row):
                outcome, doubt = host.outcomes[row], modes.doubt / KCAL
                outcome.status, outcome.reason = Status.UNCONVERGED, TOO_UNCERTAIN.format(doubt)
    if downhill:
        rows, moves = np.array(list(downhill)), list(downhill.values())
        along = upload(padded(moves, 3 * host.layout.rows), phase.iterate.positions.device)
        phase.push(rows, along)
    pushed = np.isin(np.arange(len(phase)), list(downhill))
    return Routing(staying=~done, passing=done & ~pushed, restarting=pushed, displaced=True)


def feels_torque(outcome: Outcome) -> bool:
    assert outcome.positions is not None and outcome.forces is not None
    shape = outcome.positions - outcome.positions.mean(axis=0)
    return bool(np.linalg.norm(np.cross(shape, outcome.forces).sum(axis=0)) > LEAST_TORQUE)


def _is_free(host: HostState, row: int) -> bool:
    return bool(host.isolated[row]) and not host.structures[row].fixed_internals


def _without_rigid_motions(inverse_hessian: Tensor, host: HostState) -> Tensor:
    masses, rigid = map(from_numpy, masses_and_rigid_motions(host))
    for row in np.flatnonzero(host.isolated).tolist():
        if is_linear(host.positions[row, : host.sizes[row]]):
            rigid[row, 0] = 0.0  # What is left of a bend is no reason to turn about the axis.
    momenta = rigid * masses[:, None]
    half = inverse_hessian - rigid.mT @ (momenta @ inverse_hessian)
    return half - half @ momenta.mT @ rigid


def _scaled_modes(inverse_hessian: Tensor) -> Tensor:
    """The eigenvectors as rows, each as long as `STRAIN` allows."""
    # Slightly uneven weights and a rule for the signs, or rounding would choose among equal modes.
    noise = torch.from_numpy(white_noise(inverse_hessian.shape[1]))
    uneven = 1 + 0.01 * noise
    inverses, vectors = torch.linalg.eigh(inverse_hessian * uneven * uneven.mT)
    inverses, modes = inverses.flip(1), vectors.flip(2).mT / uneven
    lengths = STRAIN * inverses.clamp(0.0, 1 / SOFTEST).sqrt() * (inverses > 1 / STIFFEST)
    return modes * lengths[..., None].copysign(modes @ noise.mT)


def _note(outcome: Outcome, modes: NormalModes, masses: Floats) -> None:
    """Give an outcome these frequencies and their flags, in place of any that it has."""
    frequencies = outcome.keys[FREQUENCIES] = np.sort(modes.frequencies).round(2) + 0.0
    outcome.flags = tuple(f for f in outcome.flags if f not in (IMAGINARY, FREQUENCIES_UNCERTAIN))
    if len(frequencies):
        outcome.keys[LOWEST_FREQUENCY] = round(float(frequencies[0]), 1)
    if len(frequencies) and modes.order:
        note_mode(outcome, modes.frequencies[0], modes.moves[0])
    if modes.tops:
        rotors, shares = modes.hindered_rotors(masses)
        outcome.keys[ROTORS] = rotors.round(5).ravel() + 0.0
        outcome.keys[ROTOR_SHARES] = shares[modes.frequencies.argsort()].round(4)
    if modes.doubt > NOTABLE_DOUBT:
        outcome.flags = (FREQUENCIES_UNCERTAIN, *outcome.flags)
    if modes.curves_down:
        outcome.flags = (SADDLE if modes.is_saddle else IMAGINARY, *outcome.flags)
