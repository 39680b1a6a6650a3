"""The Hessian of converged structures, from little more than one displacement for each vibration.

A one-sided difference along a single mode takes in all of that mode's anharmonicity. So every
displacement goes a short way along all of the model's modes at once, each with a harmonic of its
own. The forces' share in that harmonic is the mode's row of the Hessian. What is quadratic in a
mode lands in other harmonics, and mostly in the constant one, which is not used.

The path is curved and the gradients are compared in internal coordinates. Otherwise the force of
a stretched bond, turned by a torsion, would outweigh the force of that torsion.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from autobatch.core.structures import Ints
from autobatch.device.rows import Rows, finite_rows, upload, where_rows
from autobatch.optimize.constraints.equations import Projector
from autobatch.optimize.coordinates.internals import InternalLinearisation
from autobatch.optimize.coordinates.system import CoordinateSystem, Linearisation
from autobatch.optimize.curvature.davidson import white_noise
from autobatch.optimize.steps.iterate import Iterate

SPARE = 6
"""Displacements beyond the number of modes, which is doubled at the most."""
STRAIN = 0.002
"""√eV. The root mean square along each mode: the model expects half its square in energy."""
SOFTEST, STIFFEST = 0.02, 1e5
"""eV/Å². A softer mode of the model is displaced no further, and a stiffer one is held."""
WITHOUT_MODEL = 2.0
"""eV/Å². What every mode is taken to have in Cartesians."""


@dataclass
class FiniteDifferences(Rows):
    system: CoordinateSystem
    modes: Tensor
    """(B, 3R, 3R) Each row is the move along one, in Å. The softest come first, and zeros last."""
    sums: Tensor
    """(B, 3R, 3R) Of the gradients, weighted as each mode was displaced."""
    needed: Ints
    """(B,) How many displacements. It is even."""
    taken: Ints
    valid: Tensor
    """(B,) False once an evaluation or a factorisation has failed, after which nothing is known."""

    @classmethod
    def starting(
        cls, system: CoordinateSystem, positions: Tensor, masses: Tensor, rigid: Tensor
    ) -> Self:
        """On the host. The `rigid` motions, (B, 6, 3R), orthonormal in the masses, are left out."""
        inverse = inverse_model_hessian(system.at(positions))
        inverse = inverse - rigid.mT @ (rigid * masses[:, None] @ inverse)
        inverse = inverse - inverse @ (rigid * masses[:, None]).mT @ rigid
        valid = finite_rows(inverse)  # `eigh` would raise for the whole bucket.
        modes = scaled_modes(where_rows(valid, inverse, 0.0)) * system.dof.free.flatten(1)[:, None]
        count = modes.any(dim=2).sum(dim=1).numpy()
        needed = count + np.minimum(SPARE - count % 2, count)
        return cls(system, modes, torch.zeros_like(modes), needed, np.zeros_like(needed), valid)

    def weights(self) -> Tensor:
        """(B, 3R) Of each mode in the present displacement: a row of the Hartley transform.

        The softer modes get the odd harmonics, which a product of two such cannot imitate.
        """
        period, odd = self.needed.clip(min=1)[:, None], 2 * np.arange(self.modes.shape[1]) + 1
        harmonics = np.where(odd < period, odd, odd + 1 - period)
        angles = 2 * np.pi * harmonics * self.taken[:, None] / period
        return upload(np.cos(angles) + np.sin(angles), self.modes.device)

    def displaced(self, positions: Tensor) -> Tensor:
        """The geometry to evaluate next."""
        local = self.system.at(positions)
        move = (self.weights()[:, None] @ self.modes).view_as(positions)
        back = local.back_transform(local.to_internal(move))
        self.valid = self.valid & ~back.failed & finite_rows(back.positions)
        return self.system.dof.safeguarded(positions, back.positions)

    def judge(self, iterate: Iterate, energies: Tensor, forces: Tensor) -> None:
        forces = self.system.dof.projected_forces(iterate.trial, forces)
        internal = self.system.at(iterate.trial).slope(forces).gradient
        gradient = self.system.at(iterate.positions).to_cartesian(internal).flatten(1)
        self.valid = self.valid & energies.isfinite() & finite_rows(gradient)
        self.sums.addcmul_(self.weights()[..., None], gradient[:, None])
        self.taken = self.taken + 1


def inverse_model_hessian(local: Linearisation) -> Tensor:
    """(B, 3R, 3R) P⁻¹, as far as the constraints allow."""
    free = local.dof.free.flatten(1)
    inverse = torch.diag_embed(free.double())
    if modelled := isinstance(local, InternalLinearisation):
        inverse = local.factor.solve_rows(inverse) * free[:, None]
    if isinstance(projector := local.projector, Projector):
        held = solve_triangular(projector.lower, projector.inverse_metric, upper=False)
        inverse = inverse - held.mT @ held
    return inverse if modelled else inverse / WITHOUT_MODEL


def scaled_modes(inverse_hessian: Tensor) -> Tensor:
    """The eigenvectors as rows, each as long as `STRAIN` allows."""
    # Slightly uneven weights and a rule for the signs, or rounding would choose among equal modes.
    noise = torch.from_numpy(white_noise(inverse_hessian.shape[1]))
    uneven = 1 + 0.01 * noise
    inverses, vectors = torch.linalg.eigh(inverse_hessian * uneven * uneven.mT)
    inverses, modes = inverses.flip(1), vectors.flip(2).mT / uneven
    lengths = STRAIN * inverses.clamp(0.0, 1 / SOFTEST).sqrt() * (inverses > 1 / STIFFEST)
    return modes * lengths[..., None].copysign(modes @ noise.mT)
