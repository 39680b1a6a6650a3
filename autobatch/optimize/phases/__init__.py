"""What can be done to a structure, in the order in which it is done."""

from autobatch.optimize.layout import Check, Objective, Way
from autobatch.optimize.phases.hessian import Hessian
from autobatch.optimize.phases.hinge_tests import HingeTests
from autobatch.optimize.phases.lowest_mode import LowestMode, SuspectMode
from autobatch.optimize.phases.minimisation import Minimisation, MixedMinimisation
from autobatch.optimize.phases.phase import Phase
from autobatch.optimize.phases.ripples import Orientation, SoftModes
from autobatch.optimize.phases.saddle_search import Descent, ImaginaryMode, SaddleSearch, SecondMode

_CHECKS: dict[Check, list[type[Phase]]] = {
    Check.NONE: [],
    Check.SUSPECTS: [HingeTests, SuspectMode],
    Check.LOWEST_MODE: [LowestMode],
    Check.HESSIAN: [Orientation, Hessian, SoftModes],
}


def phases_for(objective: Objective) -> list[type[Phase]]:
    """A single point is a minimisation of no steps, which still tells whether it is at rest."""
    if objective.way is Way.TO_SADDLE:
        if objective.check is Check.HESSIAN:
            return [SaddleSearch, Hessian, SoftModes]
        return [SaddleSearch, ImaginaryMode, SecondMode]
    if objective.way is Way.FROM_SADDLE:
        return [Descent, *_CHECKS[objective.check]]
    first = Minimisation if objective.rounding is None else MixedMinimisation
    return [first, *_CHECKS[objective.check]]
