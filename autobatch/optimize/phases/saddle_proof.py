"""The proof that a saddle is of first order, from its two lowest modes alone."""

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from autobatch.core.result_keys import LOWEST_FREQUENCY, MODE
from autobatch.core.results import Outcome
from autobatch.core.structures import Bools, Floats
from autobatch.device.rows import padded
from autobatch.optimize.bucket import HostState
from autobatch.optimize.coordinates.system import Linearisation
from autobatch.optimize.outcomes import note_mode
from autobatch.optimize.phases.curvature import masses_and_rigid_motions
from autobatch.optimize.phases.lowest_mode import LowestMode, ModeReadback
from autobatch.optimize.phases.phase import Routing


class ImaginaryMode(LowestMode):
    """Refine the mode that the search has climbed, and measure its frequency."""

    def first_direction(self, local: Linearisation) -> Tensor:
        """The noise takes over where there was no search, since the start was stationary."""
        assert self.iterate.learnt is not None
        step = local.to_internal(self.iterate.learnt.mode.view_as(local.positions))
        return normalize(local.force_constants**0.5 * step) + 1e-3 * super().first_direction(local)

    def route(self, readback: ModeReadback) -> Routing:
        host, done = self.host, readback.done
        for row in np.flatnonzero(done).tolist():
            if np.isfinite(frequency := float(readback.frequency[row])):
                note_mode(host.outcomes[row], frequency, readback.mode[row, : 3 * host.sizes[row]])
        return Routing(staying=~done, passing=done, restarting=np.zeros_like(done))


class SecondMode(LowestMode):
    """Ask whether anything curves down beside the imaginary mode, and push the saddle off that."""

    measures, keeps_coordinates = False, True

    @staticmethod
    def accept(host: HostState) -> Bools:
        return np.array([MODE in outcome.keys for outcome in host.outcomes])

    @staticmethod
    def masses_and_left_out(host: HostState) -> tuple[Floats, Floats]:
        masses, rigid = masses_and_rigid_motions(host)
        modes = padded([outcome.keys[MODE] for outcome in host.outcomes], masses.shape[1])
        modes /= np.sqrt(np.vecdot(modes, masses * modes))[:, None]
        return masses, np.concatenate([rigid, modes[:, None]], axis=1)

    @staticmethod
    def note(outcome: Outcome, frequency: float, settled: bool) -> None:
        """The lowest frequency stays that of the imaginary mode."""
        imaginary = outcome.keys[LOWEST_FREQUENCY]
        LowestMode.note(outcome, frequency, settled)
        outcome.keys[LOWEST_FREQUENCY] = imaginary
