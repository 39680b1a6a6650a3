"""One evaluation, which moves nothing."""

from autobatch.core.results import Outcome, Status
from autobatch.optimize.phases.minimisation import Minimisation
from autobatch.optimize.steps.iterate import Point


class SinglePoint(Minimisation):
    """A minimisation of no steps, so that the same test says whether a structure is at rest."""

    def outcome(self, point: Point, row: int, last_trial: int) -> Outcome:
        result = super().outcome(point, row, last_trial)
        if result.status is not Status.FAILED:
            result.status, result.reason = Status.EVALUATED, None
        return result
