"""A turn of the whole loop, as a GPU would see it."""

from dataclasses import replace

from samples import SMALL_ORB, conformers, structures
from surfaces import Operations

from autobatch.core.settings import Settings
from autobatch.engine.local import LocalEngine
from autobatch.engine.protocol import Plan
from autobatch.potentials import loading
from autobatch.potentials.models import choose_model
from autobatch.workflows.job.checks import input_starts


def second_step(count):
    settings = Settings(max_scaler=1e9, fmax=1e-4)
    engine = LocalEngine(replace(choose_model(settings), weights=SMALL_ORB), settings)
    plan = Plan(engine.model, settings)
    starts = input_starts(structures(conformers(count)), engine.model, settings)
    work = plan.add(list(starts), engine.size)
    list(engine.prepare(plan))
    steps = engine.relax(plan, work)
    next(steps)
    with Operations() as operations:
        assert next(steps).evaluated == count
    return operations.overloads


def test_torch_operations_do_not_grow_with_the_number_of_structures(monkeypatch):
    monkeypatch.setattr(loading, "host_run", lambda _: 10**9)  # as on a GPU
    few, many = second_step(10), second_step(200)
    assert few.total() > 0
    assert many == few
