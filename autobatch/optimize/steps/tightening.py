"""The further steps that frequencies need, after a structure has met the user's `fmax`.

A soft mode can be far from its minimum under hardly any force, and its frequency changes on the
way there. So the last step must have been short too. The same holds after a push off a saddle,
whose slopes may be too gentle for `fmax`.
"""

from dataclasses import replace

import numpy as np
import torch

from autobatch.core.structures import Bools, Floats, Ints
from autobatch.device.rows import upload, where_rows
from autobatch.optimize.bucket import HostState
from autobatch.optimize.curvature.rigid import rigid_part
from autobatch.optimize.objective import Check
from autobatch.optimize.steps.iterate import Condition, Iterate, Point

TIGHT_FMAX, TIGHT_STEP = 1e-3, 0.005
"""eV/Å, and Å for any atom."""
PATIENCE = 40
"""Points within `fmax` after which one is good enough: a noisy potential allows no better."""
RESERVE = 10
"""Steps before the limit in which any point within `fmax` is, rather than end unconverged."""


def needs_tightening(host: HostState) -> Bools:
    pushed = (host.pushes > 0) & host.internal & ~host.pbc.any(axis=1)
    return np.asarray(pushed | (host.objective.check is Check.HESSIAN))


def tightened(host: HostState, point: Point) -> Ints:
    """The conditions, with those still going that have converged, but not well enough."""
    step = np.linalg.norm(point.positions - host.positions, axis=2).max(axis=1)
    loose = (internal_fmax(host, point) > TIGHT_FMAX) | (step > TIGHT_STEP)
    may_go_on = (host.tightenings < PATIENCE) & ~host.out_of_steps(after=RESERVE)
    going = (point.condition == Condition.CONVERGED) & needs_tightening(host) & loose & may_go_on
    host.tightenings += going
    return np.where(going, Condition.GOING, point.condition)


def internal_fmax(host: HostState, point: Point) -> Floats:
    """Without any net force and torque on a free molecule, which are not followed."""
    rigid = rigid_part(*map(torch.from_numpy, (point.forces, point.positions, host.real))).numpy()
    largest = np.linalg.norm(point.forces - rigid, axis=2).max(axis=1)
    return np.where(host.isolated, np.fmin(largest, point.fmax), point.fmax)


def without_torque(host: HostState, iterate: Iterate) -> Iterate:
    """A torque that `fmax` allows is not followed, so that a molecule keeps its orientation."""
    tightening = upload(host.isolated & needs_tightening(host), iterate.fmax.device)
    within = tightening & (iterate.fmax < host.settings.fmax)
    rigid = rigid_part(iterate.forces, iterate.positions, iterate.real)
    return replace(iterate, forces=iterate.forces - where_rows(within, rigid, 0.0))
