"""Starts with different goals share a batch, and each ends as a job of that kind would end it."""

import numpy as np
import pytest
from surfaces import case, evaluate, relax, structure

from autobatch.core.settings import Settings
from autobatch.core.start import Goal, Start
from autobatch.device.batch import Rounding
from autobatch.optimize import Optimizer

JOBS = {
    Goal.SINGLE_POINT: {"single_point": True},
    Goal.MINIMUM: {"ensure_minimum": None},
    Goal.HESSIAN: {"frequencies": True},
    Goal.AS_SET: {"ensure_minimum": True},
}


def admitted(optimizer, atoms):
    optimizer.admit([Start(structure(atoms), goal, is_input=True) for goal in JOBS], range(4))
    return optimizer


def test_each_start_reaches_its_own_goal():
    atoms, surface = case("CH3OH")
    optimizer, outcomes = admitted(Optimizer(ensure_minimum=True), atoms), {}
    while len(optimizer):
        outcomes.update(optimizer.step(*evaluate(optimizer, [surface] * 4)))
    for ticket, settings in enumerate(JOBS.values()):
        found, alone = outcomes[ticket], relax(atoms, surface, **settings)
        assert (found.status, found.evaluations) == (alone.status, alone.evaluations)
        assert found.keys.keys() == alone.keys.keys()
        np.testing.assert_allclose(found.positions, alone.positions, atol=1e-8)
    assert len({tuple(outcome.keys) for outcome in outcomes.values()}) == 4


def test_a_single_point_is_precise_beside_rough_relaxations():
    optimizer = Optimizer.of(Settings(), "cpu", Rounding(force=0.002, smooth=0.5))
    batch = admitted(optimizer, case("CH3OH")[0]).batch
    assert batch.tickets[~batch.rough].tolist() == [0]


def test_a_setting_that_the_optimiser_would_not_heed_is_refused():
    with pytest.raises(TypeError, match="takes no freeze"):
        Optimizer(freeze=[[1, 2]])
