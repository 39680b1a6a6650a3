"""Mixed precision: few evaluations are precise, and every result is."""

from typing import NamedTuple

import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.constraints import FixAtoms, FixBondLengths
from samples import rattled
from surfaces import case, emt, evaluate, structure

from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import Outcome, Status
from autobatch.core.settings import Settings
from autobatch.device.batch import Rounding
from autobatch.optimize import Optimizer

NAMES = ("CH3OH", "NH3", "CH4", "H2CO")
TYPICAL = Rounding(force=0.002, smooth=0.5)


class Run(NamedTuple):
    outcome: Outcome
    rough: list[bool]
    """Of each evaluation."""


def rounded(surface, noise=4e-4, bias=4e-4, offset=-2e-3, seed=0):
    """With an error in each force that is new every time, and one that stays."""
    rng, lasting = np.random.default_rng(seed), {}

    def error(shape, size):
        drawn = rng.normal(0, size, shape)
        return drawn - drawn.mean(axis=0)

    def rough(positions, *cell):
        energy, forces, *stress = surface(positions, *cell)
        errors = lasting.setdefault("forces", error(forces.shape, bias)) + error(
            forces.shape, noise
        )
        return energy + offset, forces + errors, *(each + bias / 10 * np.eye(3) for each in stress)

    return rough


def relax_mixed(cases, rounding=TYPICAL, error=None, **settings):
    precise = [surface for _, surface in cases]
    rough = [rounded(surface, **(error or {})) for surface in precise]
    optimizer = Optimizer.of(Settings.of(settings), "cpu", rounding)
    optimizer.admit([structure(atoms) for atoms, _ in cases], range(len(cases)))
    outcomes, kinds = {}, [[] for _ in cases]
    while len(optimizer):
        surfaces = {}
        for ticket, is_rough in zip(optimizer.batch.tickets, optimizer.batch.rough, strict=True):
            kinds[ticket].append(bool(is_rough))
            surfaces[ticket] = (rough if is_rough else precise)[ticket]
        outcomes.update(optimizer.step(*evaluate(optimizer, surfaces)))
    return [Run(outcomes[ticket], kinds[ticket]) for ticket in range(len(cases))]


def free():
    return [case(name, seed) for seed, name in enumerate(NAMES)]


def held():
    cases = free()
    for index, (atoms, _) in enumerate(cases):
        atoms.set_constraint(FixAtoms([0, 1]) if index % 2 else FixBondLengths([(0, 1)]))
    return cases


def cells():
    images = [rattled(bulk("Cu", a=3.5 + 0.05 * seed, cubic=True), seed) for seed in range(4)]
    return [(atoms, emt(atoms)) for atoms in images]


def assert_precise(runs, cases):
    for (outcome, kinds), (_, surface) in zip(runs, cases, strict=True):
        cell = () if outcome.stress is None else (outcome.cell, True)
        energy, forces, *_ = surface(outcome.positions, *cell)
        assert outcome.energy == pytest.approx(energy, abs=1e-10)
        np.testing.assert_allclose(outcome.forces, forces, atol=1e-10)
        assert outcome.evaluations == len(kinds)


def test_cells_need_two_precise_evaluations_and_a_tenth_more_in_all():
    settings = {"relax_cell": True, "pressure": 2.0}
    mixed, plain = (relax_mixed(cells(), rounding, **settings) for rounding in (TYPICAL, None))
    assert {run.outcome.status for run in mixed} == {Status.CONVERGED}
    assert_precise(mixed, cells())
    assert not any(any(run.rough) for run in plain)
    assert np.mean([run.rough.count(False) for run in mixed]) <= 2
    assert sum(len(run.rough) for run in mixed) <= 1.1 * sum(len(run.rough) for run in plain)


def test_one_precise_evaluation_corrects_the_rough_ones_after_it():
    error = {"bias": 0.02, "noise": 1e-4}
    corrected, plain = (
        relax_mixed(held(), Rounding(0.05, smooth), error, fmax=0.002) for smooth in (0.999, 0.0)
    )
    assert_precise(corrected, held())
    assert {run.outcome.status for run in corrected} == {Status.CONVERGED}
    precise = [sum(run.rough.count(False) for run in runs) for runs in (corrected, plain)]
    assert precise[0] < 0.75 * precise[1]


def test_the_precision_switch_follows_the_measured_error():
    first_precise = [
        np.mean([run.rough.index(False) for run in relax_mixed(free(), Rounding(force, 0.0))])
        for force in (0.001, 0.1)
    ]
    assert first_precise[1] < first_precise[0] - 1


@pytest.mark.parametrize("error", [{"noise": 0.02}, {"bias": 0.05}, {"offset": -0.5}], ids=str)
def test_an_error_far_beyond_the_measured_one_only_costs_evaluations(error):
    runs = relax_mixed(free(), error=error)
    assert {run.outcome.status for run in runs} == {Status.CONVERGED}
    assert max(run.outcome.fmax for run in runs) < 0.01
    assert_precise(runs, free())


def test_a_start_at_rest_is_confirmed_where_it_is():
    atoms, surface = molecule("CH3OH"), case("CH3OH")[1]
    ((outcome, kinds),) = relax_mixed([(atoms, surface)], ensure_minimum=False)
    assert (outcome.status, kinds) == (Status.CONVERGED, [True, False])
    assert (outcome.positions == atoms.positions).all()


@pytest.mark.parametrize("offset", [-2e-3, -5.0], ids=["last is lowest", "a rough one seems so"])
@pytest.mark.parametrize("limit", [1, 2])
def test_a_result_at_the_step_limit_is_precise_too(limit, offset):
    runs = relax_mixed(free(), error={"offset": offset}, max_steps=limit)
    assert_precise(runs, free())
    for outcome, kinds in runs:
        assert outcome.status is Status.UNCONVERGED
        assert f"step limit of {limit};" in outcome.reason
        assert len(kinds) == limit + 1 + (offset < -1)
        assert ("feed the output" in outcome.reason) != (offset < -1 and limit == 1)


def test_a_last_step_is_judged_between_precise_evaluations():
    runs = relax_mixed(free(), fmax=0.1, max_energy_change=0.05, ensure_minimum=False)
    assert {(run.outcome.status, *run.rough[-2:]) for run in runs} == {
        (Status.CONVERGED, False, False)
    }


def test_finite_differences_are_precise():
    mixed, plain = (relax_mixed(free()[:2], r, ensure_minimum=True) for r in (TYPICAL, None))
    for ours, theirs in zip(mixed, plain, strict=True):
        assert not any(ours.rough[ours.rough.index(False) + 2 :])
        found, expected = (run.outcome.keys[LOWEST_FREQUENCY] for run in (ours, theirs))
        assert found == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("asked", [{"max_steps": 0}, {"trajectory": "paths"}], ids=str)
def test_what_writes_every_evaluation_has_no_rough_one(asked):
    assert not any(relax_mixed(free()[:1], **asked)[0].rough)


def test_a_path_does_not_depend_on_its_batch_mates():
    error = {"bias": 0.01}
    together = relax_mixed([free()[0], *held()[:2]], error=error)
    for run, one in zip(together, [free()[0], *held()[:2]], strict=True):
        (alone,) = relax_mixed([one], error=error)
        assert alone.rough == run.rough
        np.testing.assert_allclose(alone.outcome.positions, run.outcome.positions, atol=1e-7)


def test_no_displacement_of_a_hessian_is_rough():
    cases = [case("NH3"), case("CH4")]
    mixed, plain = (relax_mixed(cases, rounding, thermo=True) for rounding in (TYPICAL, None))
    for run, precise in zip(mixed, plain, strict=True):
        frequencies = run.outcome.keys["relax_frequencies"]
        assert any(run.rough) and not any(run.rough[-len(frequencies) - 6 :])
        assert frequencies == pytest.approx(precise.outcome.keys["relax_frequencies"], abs=1)
