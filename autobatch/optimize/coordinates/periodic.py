"""Internal coordinates for periodic structures, whose chains reach into neighbouring cells."""

from dataclasses import dataclass

from torch import Tensor
from torch.linalg import vecdot

from autobatch.optimize.constraints.freedom import largest_norm
from autobatch.optimize.coordinates.internals import InternalLinearisation, Internals, Measurement
from autobatch.optimize.coordinates.primitives import Bends, Distances
from autobatch.optimize.coordinates.wilson import StrainedWilson, Wilson
from autobatch.optimize.steps.lbfgs import History

RELISTING_MOVE = 1.0
"""After a move of this length, in the trust radius's measure, the neighbours are listed again."""


@dataclass
class PeriodicInternals(Internals):
    origin: Tensor
    """(B, R, 3) The geometry for which the neighbours were listed."""

    def at(self, positions: Tensor) -> InternalLinearisation:
        return PeriodicLinearisation(self, positions)

    def wilson(self, measured: Measurement) -> Wilson:
        lattice = self.dof.lattice
        assert lattice is not None
        derivatives = super().wilson(measured).derivatives
        sizes = [k * count for k, count in enumerate(self.chains.counts, 2)]
        virials = derivatives.new_zeros(len(derivatives), self.width, 9)
        kinds = zip(measured[2:], derivatives.split(sizes, dim=2), strict=True)
        for (kind, own), part in zip(kinds, self.chains.split(virials), strict=False):
            links = (kind.links.directions * kind.links.lengths).permute(0, 3, 2, 1)
            part[:] = lattice.virials(
                links, own.unflatten(2, (-1, part.shape[1])).permute(0, 3, 2, 1)
            )
        return StrainedWilson(self.chains, derivatives, self.dof.free, virials)

    def stale(self, positions: Tensor, pairs: Distances, bends: Bends) -> Tensor:
        weights = self.chains.split(self.weights)[-1].view_as(positions)
        travel = self.dof.between(self.origin, positions) * weights
        return super().stale(positions, pairs, bends) | (largest_norm(travel) > RELISTING_MOVE)


class PeriodicLinearisation(InternalLinearisation):
    def scaled(self, step: Tensor, history: History) -> Tensor:
        """By what the last step found, since solids vary far more than molecules do."""
        s, y = history.steps[:, -1], history.gradient_changes[:, -1]
        scale = vecdot(s, y) / vecdot(y, self.inverse_hessian(y))
        return step * scale.nan_to_num(1.0).clamp(0.1, 4.0)[:, None]
