"""An engine outlives its inputs."""

from dataclasses import replace

import numpy as np
from samples import SMALL_ORB, conformers, structures

from autobatch.core.events import Step
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.engine import local
from autobatch.engine.protocol import Plan
from autobatch.potentials.models import choose_model
from autobatch.workflows.job.checks import input_starts

SHARED = {"d3": False, "precision": "float64", "scales_with": "n_atoms"}
LOOSE = Settings.of(SHARED | {"fmax": 0.2, "max_scaler": 4})
SHORT = Settings.of(SHARED | {"max_steps": 2, "coordinates": "cartesian", "max_scaler": 100})
INPUTS = (LOOSE, conformers(2)), (SHORT, conformers(3)[::-1])


def new_engine(settings):
    return local.LocalEngine(replace(choose_model(settings), weights=SMALL_ORB), settings)


def served(engine, settings, images):
    plan = Plan(engine.model, settings)
    work = plan.add(list(input_starts(structures(images), engine.model, settings)), engine.size)
    events = [*engine.prepare(plan), *engine.relax(plan, work)]
    records = [record for event in events if isinstance(event, Step) for record in event.finished]
    return [outcome for _, outcome in sorted(records, key=lambda record: record.structure.index)]


def test_one_engine_loads_once_and_serves_two_plans_as_if_each_were_alone(monkeypatch):
    alone = [served(new_engine(settings), settings, images) for settings, images in INPUTS]
    loads, load = [], local.load
    monkeypatch.setattr(local, "load", lambda *arguments: loads.append(1) or load(*arguments))
    engine = new_engine(LOOSE)
    loose, short = (served(engine, settings, images) for settings, images in INPUTS)
    assert len(loads) == 1
    assert [outcome.status for outcome in loose] == [Status.CONVERGED] * 2
    assert [(each.status, each.evaluations) for each in short] == [(Status.UNCONVERGED, 3)] * 3
    for found, expected in zip(loose + short, alone[0] + alone[1], strict=True):
        assert (found.status, found.evaluations) == (expected.status, expected.evaluations)
        np.testing.assert_allclose(found.energy, expected.energy, atol=1e-9, rtol=0)
        np.testing.assert_allclose(found.positions, expected.positions, atol=1e-9, rtol=0)
