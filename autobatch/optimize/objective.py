"""What a start's goal comes to under the settings of its job."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, Self

from autobatch.core.settings import Settings
from autobatch.core.start import Goal
from autobatch.device.batch import Rounding


class Check(Enum):
    """How the curvature of a converged structure is examined."""

    NONE = auto()
    SUSPECTS = auto()
    """Only where a saddle is likely, and only to tell whether it is one."""
    LOWEST_MODE = auto()
    HESSIAN = auto()


class Way(Enum):
    """How a structure comes to its stationary point."""

    DOWN = auto()
    TO_SADDLE = auto()
    FROM_SADDLE = auto()


class Objective(NamedTuple):
    """Starts with equal objectives pass through the same phases, and can share buckets."""

    settings: Settings
    """They give the thresholds, the limits and the coordinates."""
    single_point: bool
    check: Check
    rounding: Rounding | None
    """The error of the potential's rough evaluations, if it may be asked for them."""
    way: Way = Way.DOWN

    @classmethod
    def of(cls, goal: Goal, settings: Settings, rounding: Rounding | None = None) -> Self:
        # Near a saddle the way depends on small forces, which rough evaluations would drown.
        if goal is Goal.SADDLE:
            check = Check.HESSIAN if settings.thermo else Check.LOWEST_MODE
            return cls(settings, False, check, None, Way.TO_SADDLE)
        if goal is Goal.DESCENT:
            return cls.of(Goal.AS_SET, settings)._replace(rounding=None, way=Way.FROM_SADDLE)
        as_set = goal is Goal.AS_SET
        if single_point := goal is Goal.SINGLE_POINT or (as_set and settings.single_point):
            settings = replace(settings, max_steps=0, max_energy_change=None, max_displacement=None)
        if goal is Goal.HESSIAN or (as_set and settings.thermo):
            check = Check.HESSIAN
        elif as_set and settings.ensure_minimum:
            check = Check.LOWEST_MODE
        else:
            check = Check.SUSPECTS if leaves_saddles(settings) else Check.NONE
        # Without a step the first evaluation is the result, and in a trajectory each one is.
        all_precise = settings.max_steps == 0 or settings.trajectory
        return cls(settings, single_point, check, None if all_precise else rounding)


def leaves_saddles(settings: Settings) -> bool:
    return settings.ensure_minimum is not False and settings.max_steps != 0


def bounds_last_step(settings: Settings) -> bool:
    return bool(settings.max_energy_change or settings.max_displacement)
