"""Internal coordinates for periodic structures, whose chains reach into neighbouring cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from autobatch.optimize.internals import Internals, InternalTangent
from autobatch.optimize.lbfgs import History
from autobatch.optimize.space import largest_norm
from autobatch.optimize.stiffness import CARTESIAN
from autobatch.optimize.wilson import StrainedWilson, Wilson

CELL = 0.01
"""eV/Å², a modulus of about 0.4 GPa. Holds the cell where no spring does."""
STALE = 1.0
"""After a move of this length, in the trust radius's measure, the neighbours are listed again."""


@dataclass
class Crystal(Internals):
    origin: Tensor
    """(B, R, 3) The geometry for which the neighbours were listed."""

    def at(self, positions: Tensor) -> InternalTangent:
        return CrystalTangent(self, positions)

    def wilson(self, links: Sequence[Tensor], derivatives: Sequence[Tensor]) -> Wilson:
        assert self.space.lattice is not None
        virials = list(map(self.space.lattice.virials, links, derivatives))
        atoms = [family.atoms for family in self.families]
        return StrainedWilson(atoms, derivatives, self.space.free, virials)

    def cartesian_constants(self, pair_constants: Tensor) -> Tensor:
        """Contacts on all sides hold a molecule here, and any more would stiffen the long waves."""
        constants = torch.full_like(self.origin, CARTESIAN)
        constants[:, -3:] = CELL
        return constants.flatten(1)

    def outgrown(self, positions: Tensor, distances: Tensor, bends: Tensor) -> Tensor:
        travel = self.space.between(self.origin, positions) / self.reach[..., None]
        return super().outgrown(positions, distances, bends) | (largest_norm(travel) > STALE)


class CrystalTangent(InternalTangent):
    def compliance(self, vector: Tensor, history: History | None = None) -> Tensor:
        """Scaled by what the last step found, since solids vary far more than molecules do."""
        move = super().compliance(vector)
        if history is None:
            return move
        s, y = history.steps[:, -1], history.responses[:, -1]
        scale = vecdot(s, y) / vecdot(y, super().compliance(y))
        return move * scale.nan_to_num(1.0).clamp(0.1, 4.0)[:, None]
