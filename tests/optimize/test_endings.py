"""What comes back: the lowest point, a single point, and no result from a failed factorisation."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.cluster import Icosahedron
from ase.constraints import FixInternals
from ase.units import GPa
from samples import rattled
from surfaces import (
    Watched,
    case,
    emt,
    evaluate,
    linear_water,
    relax,
    relax_all,
    springs,
    structure,
)

from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.optimize import Optimizer, freedom
from autobatch.optimize.coordinates import wilson
from autobatch.optimize.phases import lowest_mode
from autobatch.optimize.steps import quasi_newton


def stiffer(surface, times):
    """Far stiffer than the model expects, so that the first step overshoots."""
    return lambda *geometry: tuple(times * part for part in surface(*geometry))


@pytest.mark.parametrize(("coordinates", "times"), [("internal", 3), ("cartesian", 20)])
def test_an_unconverged_result_is_the_lowest_point_seen(coordinates, times):
    atoms, surface = rattled("CH3OH", by=0.005), springs(molecule("CH3OH"))
    surface, lowest = stiffer(surface, times), []
    for steps in 1, 8:
        watched = Watched(surface)
        outcome = relax(atoms, watched, max_steps=steps, coordinates=coordinates)
        lowest.append(np.argmin([surface(x)[0] for x in watched.path]))
        energy, forces = surface(watched.path[lowest[-1]])
        assert (outcome.status, outcome.evaluations) == (Status.UNCONVERGED, steps + 1)
        assert np.array_equal(outcome.positions, watched.path[lowest[-1]])
        assert outcome.energy == energy and np.array_equal(outcome.forces, forces)
        assert outcome.fmax == pytest.approx(np.linalg.norm(forces, axis=1).max())
        assert f"still {outcome.fmax:.3g} eV" in outcome.reason
        assert ("feed the output back" in outcome.reason) == (lowest[-1] > 0)
    assert lowest[0] == 0 < lowest[1]


def raised(by):
    return lambda energy, *rest: (energy + by, *rest)


def test_the_lowest_point_outlives_new_coordinates_but_a_failure_keeps_its_last(monkeypatch):
    monkeypatch.setattr("autobatch.optimize.coordinates.internals.DIVERGING", np.nan)
    atoms, surface = case("CH3OH")
    watched = Watched(surface, {2}, raised(-20))
    outcome = relax(atoms, watched, max_steps=5)
    assert outcome.fell_back and np.array_equal(outcome.positions, watched.path[1])

    inner = Watched(surface, {2}, raised(20))
    failed = relax(atoms, Watched(inner, {3, 4}))
    assert failed.status is Status.FAILED and np.array_equal(failed.positions, inner.path[1])


def test_under_pressure_the_lowest_enthalpy_comes_back_with_its_cell_and_stress():
    atoms = bulk("Cu", a=3.59)
    watched = Watched(emt(atoms), {3}, raised(5))
    options = {"relax_cell": True, "pressure": 50, "fmax": 1e-9, "trajectory": True}
    outcome = relax(atoms, watched, max_steps=2, **options)
    start, squeezed, _ = outcome.path
    work = 50 * GPa * (np.linalg.det(start.cell) - np.linalg.det(squeezed.cell))
    assert 0 < squeezed.energy - start.energy < work
    assert outcome.status is Status.UNCONVERGED and np.array_equal(outcome.cell, squeezed.cell)
    energy, _, stress = emt(atoms)(outcome.positions, outcome.cell, True)
    assert outcome.energy == pytest.approx(energy, abs=1e-9)
    np.testing.assert_allclose(outcome.stress[:3], stress.diagonal(), atol=1e-9)


@pytest.mark.parametrize("steps", [1, 4])
def test_a_point_nearer_to_the_held_values_beats_a_lower_one(steps):
    atoms = molecule("CH3OH")
    watched = Watched(stiffer(springs(atoms), 0.05))
    atoms.constraints = [FixInternals(bonds=[[2.2, [0, 1]]])]
    outcome = relax(atoms, watched, max_steps=steps, fmax=1e-9)
    lengths = [np.linalg.norm(x[0] - x[1]) for x in (*watched.path, outcome.positions)]
    assert outcome.status is Status.UNCONVERGED and outcome.energy > 0
    assert lengths[-1] == pytest.approx(max(lengths), abs=1e-4) and lengths[-1] > lengths[0]
    assert ("constraint has not" in outcome.reason) == (abs(lengths[-1] - 2.2) > 1e-3)


def saddle_of_water():
    """Straight, with springs that want it bent."""
    line, surface = linear_water(), springs(molecule("H2O"))
    line.positions = relax(line, surface).positions
    return line, surface


def test_a_push_that_finds_nothing_lower_in_time_gives_back_the_saddle():
    line, surface = saddle_of_water()
    checked = relax(line, surface, ensure_minimum=True, max_steps=0)
    uphill = Watched(surface, {checked.evaluations + 1}, raised(5))
    outcome = relax(line, uphill, ensure_minimum=True, max_steps=1)
    assert (outcome.status, outcome.flags) == (Status.UNCONVERGED, ("saddle",))
    assert np.array_equal(outcome.positions, line.positions) and outcome.energy == checked.energy
    assert "lower than the saddle" in outcome.reason and "back in" not in outcome.reason


def test_a_cage_too_crowded_for_internal_coordinates_says_so():
    corners = Icosahedron("Cu", 2).positions
    corners = (corners - corners.mean(axis=0))[1:]
    corners /= np.linalg.norm(corners, axis=1, keepdims=True)
    cage = Atoms("B12H12", np.vstack([1.7 * corners, 2.9 * corners]))
    surface = springs(cage)
    cage.rattle(0.02)
    assert relax(cage, surface, max_steps=2).fell_back
    for unwanted in {"coordinates": "cartesian"}, {"max_steps": 0}, {"single_point": True}:
        assert not relax(cage, surface, **{"max_steps": 2} | unwanted).fell_back


def test_a_single_point_moves_nothing_whatever_the_step_limit():
    atoms, surface = case("H2O2")
    atoms.constraints = [FixInternals(dihedrals_deg=[[10, [2, 0, 1, 3]]])]
    optimizer = Optimizer.of(replace(Settings(single_point=True), max_steps=None), "cpu")
    optimizer.admit([structure(atoms)] * 2, [0, 1])
    outcomes = dict(optimizer.step(*evaluate(optimizer, [surface, Watched(surface, {1})])))
    point, (energy, forces) = outcomes[0], surface(atoms.positions)
    assert (point.status, point.reason, point.evaluations) == (Status.EVALUATED, None, 1)
    assert np.array_equal(point.positions, atoms.positions)
    assert point.energy == energy and np.array_equal(point.forces, forces)
    FixInternals(dihedrals_deg=[[None, [2, 0, 1, 3]]]).adjust_forces(atoms, forces)
    assert point.fmax == pytest.approx(np.linalg.norm(forces, axis=1).max(), abs=1e-5)
    assert outcomes[1].status is Status.FAILED and not len(optimizer)


def test_a_single_point_gives_the_stress_and_where_it_is_at_rest_the_lowest_frequency():
    crystal = bulk("Cu", a=3.8)
    point = relax(crystal, emt(crystal), single_point=True, relax_cell=True)
    stress = emt(crystal)(crystal.positions, crystal.cell, True)[2]
    assert point.status is Status.EVALUATED and np.array_equal(point.cell, crystal.cell)
    np.testing.assert_allclose(point.stress[:3], stress.diagonal(), atol=1e-9)

    line, surface = saddle_of_water()
    starts, surfaces = [structure(line), structure(rattled(line.copy()))], [surface] * 2
    options = {"ensure_minimum": True, "max_displacement": 1e-3, "max_steps": 9}
    saddle, far = relax_all(starts, surfaces, single_point=True, **options)
    expected = relax(line, surface, ensure_minimum=True, max_steps=0).keys
    assert (saddle.status, saddle.flags, saddle.keys) == (Status.EVALUATED, ("saddle",), expected)
    assert np.array_equal(saddle.positions, line.positions)
    assert (far.status, far.evaluations, far.keys) == (Status.EVALUATED, 1, {})


@pytest.fixture
def spoil(monkeypatch):
    """Makes the first matrix indefinite in the chosen ones of a module's factorisations."""
    cholesky = wilson.cholesky

    def spoil(module, when):
        calls = count()

        def indefinite(matrices):
            if when(next(calls)):
                matrices = matrices.clone()
                matrices[0, -1, -1] = -1.0
            return cholesky(matrices)

        monkeypatch.setattr(module, "cholesky", indefinite)
        return calls

    return spoil


def test_a_failed_factorisation_spoils_its_own_row_wholly():
    matrices = torch.diag_embed(torch.tensor([[1, 1, -1], [4, 4, 4]]).double())
    factor = wilson.Factor(wilson.cholesky(matrices))
    bad, good = factor.solve(torch.ones(2, 1, 3).double())
    assert bad.isnan().all() and (good == 0.25).all()


@pytest.mark.parametrize("module", [lowest_mode, wilson, freedom], ids=lambda m: m.__name__)
def test_a_failed_factorisation_in_the_search_gives_no_wrong_frequency(module, spoil):
    atoms = molecule("H2O")
    atoms.info["freeze"] = "1,2"
    starts, surfaces = [structure(atoms)] * 2, [springs(atoms)] * 2
    options = {"ensure_minimum": True, "max_steps": 0}
    calls = spoil(module, lambda call: False)
    expected = relax_all(starts, surfaces, **options)[0].keys[LOWEST_FREQUENCY]
    unknown = []
    for failing in np.linspace(1, next(calls) - 1, 4).astype(int).tolist():
        spoil(module, failing.__eq__)
        spoiled, mate = relax_all(starts, surfaces, **options)
        assert (spoiled.status, mate.flags) == (Status.CONVERGED, ())
        assert mate.keys[LOWEST_FREQUENCY] == expected
        # Some factors go unused, as while the mode is being confirmed.
        assert (spoiled.flags, spoiled.keys) in [(("curvature_unknown",), {}), ((), mate.keys)]
        unknown += spoiled.flags
    assert len(unknown) >= 1


@pytest.mark.parametrize("module", [wilson, quasi_newton], ids=lambda m: m.__name__)
def test_a_step_without_a_factor_is_not_taken_and_ends_in_cartesians(module, spoil):
    atoms, surface = case("H2O")
    spoil(module, lambda call: call == 0)
    once = relax(atoms, surface)
    assert once.status is Status.CONVERGED and not once.fell_back

    spoil(module, lambda call: True)
    watched = Watched(surface)
    outcome = relax(atoms, watched, fmax=100, max_displacement=1e-4)
    assert np.array_equal(watched.path[1], atoms.positions)
    assert outcome.status is Status.CONVERGED and outcome.fell_back and outcome.energy < 1e-6


def test_fragments_very_far_apart_still_have_a_rigid_part():
    x = torch.tensor([[[0, 0, 0], [3e5, 2e5, 1e5], [-6e5, -4e5, -2e5]]]).double()
    drift = torch.ones_like(x)
    found = quasi_newton.rigid_part(drift, x, torch.ones(1, 3, dtype=torch.bool))
    np.testing.assert_allclose(found, drift, atol=1e-6)


def test_forces_that_cannot_be_projected_never_converge(spoil):
    atoms = molecule("H2O")
    atoms.info["freeze"] = "1,2"
    spoil(freedom, lambda call: call == 0)
    failed, mate = relax_all([structure(atoms)] * 2, [springs(atoms)] * 2, max_steps=0)
    assert failed.status is Status.FAILED and "could not be projected" in failed.reason
    assert mate.status is Status.CONVERGED
