"""A check for the saddles that molecules come to rest on, mostly in one evaluation.

Those lie along a *hinge*: the torsion about a bond, the fold at a three-coordinate atom, or the
bend of a linear chain. Force constants are local, so one test that bends all soft hinges at once
shows for each how stiff it is beside the model. Those that seem much softer are tested again
without the rest, and what is left after that goes on to Davidson's method.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from autobatch.core.structures import Bools, Ints
from autobatch.device.rows import Rows, upload
from autobatch.optimize.bucket import Bucket, HostState
from autobatch.optimize.coordinates.internals import Internals
from autobatch.optimize.coordinates.system import CoordinateSystem
from autobatch.optimize.coordinates.wilson import Factor, cholesky
from autobatch.optimize.curvature.matrices import white_noise
from autobatch.optimize.phases.phase import Phase, Routing, can_vibrate, inverse_model_hessian

STIFF = 2.0
"""eV/rad². A hinge that the model holds more firmly, as in an aromatic ring, is not tested."""
STRAIN, WIDEST = 0.06, 0.15
"""√eV and rad. The model expects half the square of the first in energy, for each hinge."""
SLACK, BENT_ENOUGH, IN_RING = 0.05, 0.5, 4.0
"""The hinges of a ring cannot all bend as asked, so each may give way by about the first share.
One that bends by less than the second waits for the next test. They are known by being so many
times stiffer when the other hinges are held."""
LEAST_STIFFNESS = np.array([0.55, 0.3, 0.25])
"""For each test, the share of the model's stiffness that clears a hinge which has not moved. The
fewer are bent together, the less they disturb each other."""
EXPLORED, RING_DOUBT = 0.1, 0.4
"""rad. A hinge that has relaxed so far was not balanced on a barrier, and need only curve up. One
in a ring is carried along by the others, and keeps the second share of its threshold."""
FLOPPY, UNMOVED, MISFIT = 0.09, 0.03, 1.3
"""A ring that is bent by more than the first, in rad, and has moved by less than the second, is
doubtful if it is stiffer than the model by the third share. That could hide a pucker that curves
down."""
ROUGHEST = 0.006
"""eV/Å. Rough forces with a larger error would drown the response."""


@dataclass
class HingeReadback(Rows):
    again: Any
    """(B,) Whether another test could tell more."""
    doubtful: Any
    is_complex: Any


@dataclass
class HingeTests(Phase):
    """All tables are (B, H), and angles in rad."""

    system: Internals
    gradient: Tensor
    """(B, Q) The gradient at the converged geometry."""
    travelled: Tensor
    """How far each hinge has moved since the start."""
    suspects: Tensor
    in_ring: Tensor
    asked: Tensor
    """How far the test is meant to bend each hinge."""
    bent: Tensor
    """How far it does bend each."""
    tests: Ints

    keeps_coordinates = True

    @staticmethod
    def accept(host: HostState) -> Bools:
        modelled = host.internal & ~host.pbc.any(axis=1)
        return np.asarray(modelled & (host.sizes > 2) & can_vibrate(host) & ~host.is_known_minimum)

    @classmethod
    def starting(cls, bucket: Bucket, system: CoordinateSystem) -> Self:
        assert isinstance(system, Internals)
        host, iterate = bucket.host, bucket.iterate
        if (switch := host.precision_switch) is not None:
            switch.rough = switch.correction.error < ROUGHEST
        local = system.at(iterate.positions)
        gradient = local.gradient(iterate.forces)
        start = system.measure(upload(host.suspicion.start, iterate.positions.device))
        travelled = system.of_hinges(local.step_from(start.values), host.layout.hinges).abs()
        zero = torch.zeros_like(travelled)
        tables = travelled, zero == 0, zero != 0, zero, zero
        return cls(host, iterate, system, gradient, *tables, np.zeros_like(host.sizes))

    def advance(self) -> None:
        positions, local = self.iterate.positions, self.system.at(self.iterate.positions)
        derivatives = local.hinge_derivatives(self.host.layout.hinges)
        moves = derivatives @ inverse_model_hessian(local)
        compliance = moves @ derivatives.mT
        torques = self.torques(compliance)
        self.bent = (torques @ compliance)[:, 0]
        back = local.back_transform(local.to_internal((torques @ moves).view_as(positions)))
        self.iterate.trial = self.system.dof.safeguarded(positions, back.positions)

    def torques(self, compliance: Tensor) -> Tensor:
        """(B, 1, H) The torques under which the model, (B, H, H), bends the suspects as asked."""
        own, device = compliance.diagonal(dim1=1, dim2=2), compliance.device
        self.suspects = self.suspects & (own > 1 / STIFF)
        scale = torch.where(self.suspects, own.rsqrt(), 0.0)
        coupling = compliance * scale[:, None] * scale[..., None]

        # Neighbouring rotors avoid each other if they turn alike. A ring cannot do that, and takes
        # the pucker that the model finds softest.
        alike = upload(1 + 0.35 * white_noise(own.shape[1]), device)
        first = upload(self.tests[:, None] == 0, device)
        senses = torch.where(first, (alike[:, None] @ coupling @ coupling)[:, 0], self.bent)
        angles = (STRAIN / scale).clamp(max=WIDEST).copysign(senses)
        self.asked = angles * self.suspects

        identity = torch.diag_embed(torch.ones_like(own))
        inverse = Factor(cholesky(coupling + SLACK * identity)).solve_rows(identity)
        self.in_ring = torch.where(first, inverse.diagonal(dim1=1, dim2=2) > IN_RING, self.in_ring)
        return (self.asked * scale)[:, None] @ inverse * scale[:, None]

    def judge(self, energies: Tensor, forces: Tensor, stresses: Tensor | None) -> HingeReadback:
        self.host.displacements += 1
        trial, before = self.iterate.trial, self.suspects
        local = self.system.at(trial)
        # How far the model would bend each hinge under the forces that the test has met.
        step = local.inverse_hessian(local.gradient(forces) - self.gradient)
        response = self.system.of_hinges(step, self.host.layout.hinges)

        doubt = (1 - (self.travelled / EXPLORED).square()).maximum(RING_DOUBT * self.in_ring)
        least = doubt * upload(LEAST_STIFFNESS[self.tests, None], trial.device)
        tested = before & ~(self.bent / self.asked < BENT_ENOUGH)
        soft = tested & ~(response / self.bent > least)  # so a failed evaluation clears nothing
        self.suspects = soft | (before & ~tested & (self.travelled < EXPLORED))

        excess = (response - self.bent) * self.bent.sign() / self.asked.abs()
        floppy = self.in_ring & (self.asked.abs() > FLOPPY) & (self.travelled < UNMOVED)
        misfit = (floppy & (excess > MISFIT)).any(dim=1)
        again = self.suspects.any(dim=1) & (self.suspects != before).any(dim=1) & ~misfit
        return HingeReadback(again, soft.any(dim=1) | misfit, self.system.contact.any(dim=1))

    def route(self, readback: HingeReadback) -> Routing:
        host = self.host
        self.tests += 1
        staying = readback.again & (self.tests < len(LEAST_STIFFNESS))
        host.suspicion.soft, host.suspicion.is_complex = readback.doubtful, readback.is_complex
        if (switch := host.precision_switch) is not None:
            switch.rough = switch.rough & staying
        return Routing(staying=staying, passing=~staying, restarting=np.zeros_like(staying))
