"""All frequencies, beside central differences by `ase.vibrations` on the same surface."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.constraints import FixAtoms, FixBondLengths
from ase.vibrations import Vibrations
from samples import rattled
from surfaces import (
    Watched,
    case,
    emt,
    linear_water,
    of_calculator,
    relax,
    relax_all,
    structure,
    with_noise,
    with_torque,
    xtb,
)
from tblite.ase import TBLite
from torch.profiler import ProfilerActivity, profile

from autobatch.core.result_keys import FREQUENCIES, LOWEST_FREQUENCY
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.core.start import Goal, Start
from autobatch.optimize import Optimizer, bytes_needed
from autobatch.optimize.bucket import new_buckets
from autobatch.optimize.layout import Objective
from autobatch.optimize.phases.hessian import Hessian


def by_ase(atoms, surface, outcome, count, indices=None):
    """The highest `count`, since ASE keeps translations and rotations."""

    class OnSurface(Calculator):
        implemented_properties = ("energy", "forces")

        def calculate(self, atoms, properties, system_changes):
            super().calculate(atoms, properties, system_changes)
            self.results["energy"], self.results["forces"] = surface(atoms.positions)

    atoms = atoms.copy()
    atoms.constraints = []
    atoms.positions, atoms.calc = outcome.positions, OnSurface()
    vibrations = Vibrations(atoms, indices, delta=0.003)
    vibrations.run()
    return np.sort(vibrations.get_frequencies().real)[-count:]


@pytest.mark.parametrize(
    ("name", "count"), [("N2", 1), ("CO2", 4), ("H2O", 3), ("CH4", 9), ("CH3CH2OH", 21)]
)
def test_frequencies_equal_ases_for_half_the_evaluations(name, count):
    atoms = rattled(molecule(name), by=0.02)
    outcome = relax(atoms, surface := Watched(xtb(atoms)), frequencies=True)
    final = next(k for k, x in enumerate(surface.path) if np.array_equal(x, outcome.positions))
    assert outcome.evaluations == len(surface.path) <= final + 1 + 3 * len(atoms) + 1
    assert (outcome.status, outcome.flags, outcome.fmax < 1e-3) == (Status.CONVERGED, (), True)
    frequencies = outcome.keys[FREQUENCIES]
    assert frequencies == pytest.approx(by_ase(atoms, xtb(atoms), outcome, count), abs=2.5)
    assert outcome.keys[LOWEST_FREQUENCY] == pytest.approx(frequencies[0], abs=0.06)


def test_isotopes_count():
    atoms, surface = case("NH3")
    atoms.set_masses([15.0, 2.014, 2.014, 1.008])
    outcome = relax(atoms, surface, frequencies=True)
    assert outcome.keys[FREQUENCIES] == pytest.approx(by_ase(atoms, surface, outcome, 6), abs=1)


def test_fixed_atoms_leave_the_vibrations_of_the_others():
    atoms, surface = case("CH3OH")
    atoms.set_constraint(FixAtoms([0, 1, 2]))
    outcome = relax(atoms, surface, frequencies=True)
    expected = by_ase(atoms, surface, outcome, 9, indices=[3, 4, 5])
    assert outcome.keys[FREQUENCIES] == pytest.approx(expected, abs=1)


def test_held_bonds_leave_the_bend_that_an_endless_stiffness_would():
    atoms = molecule("H2O")
    surface, lengths = xtb(atoms), atoms.get_distances(0, [1, 2])

    def stiff(x):
        (energy, forces), bonds = surface(x), x[1:] - x[0]
        pulls = 2e3 * bonds * (1 - lengths / np.linalg.norm(bonds, axis=1))[:, None]
        return energy, forces + np.vstack([pulls.sum(axis=0), -pulls])

    atoms.set_constraint(FixBondLengths([(0, 1), (0, 2)]))
    outcome = relax(atoms, surface, frequencies=True)
    atoms.constraints = []
    lengths -= (
        np.einsum("ij,ij->i", outcome.forces[1:], outcome.positions[1:] - outcome.positions[0])
        / lengths
        / 2e3
    )
    assert outcome.keys[FREQUENCIES] == pytest.approx(by_ase(atoms, stiff, outcome, 3)[:1], abs=5)


def test_a_crystal_gets_those_at_the_centre_of_its_zone():
    atoms = rattled(bulk("Cu", cubic=True), by=0.02)
    outcome = relax(atoms, emt(atoms), frequencies=True)
    assert outcome.keys[FREQUENCIES] == pytest.approx(by_ase(atoms, emt(atoms), outcome, 9), abs=1)


def test_a_crystal_of_one_atom_has_none():
    atoms = bulk("Cu")
    outcome = relax(atoms, emt(atoms), frequencies=True)
    assert (outcome.status, outcome.flags, outcome.keys) == (Status.CONVERGED, (), {})


def test_a_saddle_is_left():
    outcome = relax(linear_water(), xtb(linear_water()), frequencies=True)
    bent = relax(molecule("H2O"), xtb(molecule("H2O")), frequencies=True)
    assert outcome.flags == ()
    assert outcome.keys[FREQUENCIES] == pytest.approx(bent.keys[FREQUENCIES], abs=1)


def test_a_saddle_that_cannot_be_left_is_flagged():
    atoms = linear_water()
    atoms.positions = relax(atoms, xtb(atoms)).positions
    outcome = relax(atoms, xtb(atoms), frequencies=True, max_steps=0)
    assert outcome.flags == ("saddle",)
    assert np.array_equal(outcome.positions, atoms.positions)
    assert np.sign(outcome.keys[FREQUENCIES]).tolist() == [-1, -1, 1, 1]


def test_a_slightly_imaginary_mode_is_flagged():
    atoms = Atoms("Ar4", 3.8 * np.eye(4, 3), constraint=FixAtoms([0, 1, 2]))
    start, constants = atoms.positions.copy(), np.array([1.0, 1.0, -0.02])

    def surface(x):
        return (constants * (x - start) ** 2).sum() / 2, -constants * (x - start)

    outcome = relax(atoms, surface, frequencies=True)
    assert outcome.flags == ("slightly_imaginary",)
    assert outcome.keys[FREQUENCIES] == pytest.approx([-11.67, 82.5, 82.5], abs=0.1)


def test_batch_mates_change_nothing():
    cases = [case(name) for name in ("H2O", "CH4", "NH3")]
    structures, surfaces = [structure(atoms) for atoms, _ in cases], [s for _, s in cases]
    together = relax_all(structures, surfaces, frequencies=True)
    for outcome, (atoms, surface) in zip(together, cases, strict=True):
        alone = relax(atoms, surface, frequencies=True)
        assert outcome.keys[FREQUENCIES] == pytest.approx(alone.keys[FREQUENCIES], abs=0.011)


def test_the_device_is_neither_read_nor_given_an_eigenproblem(monkeypatch):
    """A card's `eigh` waits, and fails past 32,000 matrices. A meta tensor cannot be read."""
    solved_on, eigh, meta = [], torch.linalg.eigh, torch.device("meta")
    monkeypatch.setattr(torch.linalg, "eigh", lambda x: solved_on.append(x.device.type) or eigh(x))
    objective = Objective.of(Goal.HESSIAN, Settings())
    [bucket] = new_buckets([Start(structure(molecule("H2O")))], np.arange(1), objective, meta)
    [phase] = Hessian.entered_by(bucket)
    sizes = []
    for _ in range(6):
        phase.advance()
        trial = phase.iterate.trial
        readback = phase.judge(trial[:, 0, 0], trial, None)
        sizes.append(len(readback.sums))
    assert (solved_on, readback.sums.device, sizes) == (["cpu"], meta, [0, 0, 0, 0, 0, 1])


def test_a_failed_displacement_keeps_the_relaxed_structure():
    atoms, surface = case("H2O")
    sound = relax(atoms, surface, frequencies=True)
    outcome = relax(atoms, Watched(surface, [sound.evaluations - 2]), frequencies=True)
    assert (outcome.status, outcome.flags) == (Status.CONVERGED, ("curvature_unknown",))
    assert (outcome.keys, outcome.energy) == ({}, sound.energy)


@pytest.mark.parametrize(("noise", "status"), [(0.001, "converged"), (0.005, "unconverged")])
def test_noisy_forces_are_flagged_and_no_success_once_they_spoil_the_free_energy(noise, status):
    atoms, surface = case("NH3")
    outcome = relax(atoms, with_noise(surface, 0, noise), frequencies=True, fmax=0.02)
    assert (outcome.status, "frequencies_uncertain" in outcome.flags) == (status, True)
    assert ("too noisy" in (outcome.reason or "")) == (status == "unconverged")


def test_a_molecule_is_pushed_off_a_shallow_saddle():
    """Three bromines, with two wells of the bend 0.02 kcal/mol below the right angle."""
    atoms = Atoms("Br3", [[2.3, 0, 0], [0, 0, 0], [0, 2.3, 0]])

    def surface(positions):
        x = torch.tensor(positions, requires_grad=True)
        lengths = (bonds := x[[0, 2]] - x[1]).norm(dim=1)
        bend = (bonds[0] @ bonds[1] / lengths.prod()).asin()
        energy = 5 * (lengths - 2.3).square().sum() + 1e-3 * ((bend / 0.2) ** 2 - 1) ** 2
        energy.backward()
        return energy.item(), -x.grad.numpy()

    kept, left = (relax(atoms, surface, frequencies=True, max_steps=n) for n in (0, None))
    assert (kept.flags, left.flags) == (("slightly_imaginary",), ())
    assert left.energy == pytest.approx(0, abs=1e-5)


def test_a_geometry_far_from_rest_is_flagged():
    atoms, surface = case("CH3OH")
    outcome = relax(atoms, surface, frequencies=True, max_steps=0, fmax=100)
    assert "frequencies_uncertain" in outcome.flags


@pytest.mark.parametrize("name", ["CH3CH2OH", "C2H6"])
def test_copies_agree_on_a_solvents_grid(name):
    copies = [rattled(molecule(name), seed, 0.01) for seed in range(2)]
    copies[1].rotate(25, (1, 2, 3))
    in_water = {"solvation": ("alpb", "water"), "accuracy": 0.1, "verbosity": 0}
    solvated = (of_calculator(a, TBLite(**in_water)) for a in copies)
    first, second = relax_all([*map(structure, copies)], [*solvated], frequencies=True)
    assert first.keys[FREQUENCIES][:3] == pytest.approx(second.keys[FREQUENCIES][:3], abs=2)
    extents = [np.ptp(each.positions, axis=0) for each in (first, second)]
    assert extents[0] == pytest.approx(extents[1], abs=0.03)


def test_an_invariant_potential_turns_nothing():
    atoms, surface = case("NH3")
    plain, tight = relax(atoms, surface), relax(atoms, surface, frequencies=True)
    assert tight.positions == pytest.approx(plain.positions, abs=0.05)


def test_the_memory_estimate_bounds_the_peak():
    atoms = bulk("Cu").repeat((4, 4, 3))
    starts, optimizer = [structure(atoms)] * 3, Optimizer(frequencies=True, max_steps=0)
    at_rest = torch.zeros(3).double(), torch.zeros(3 * len(atoms), 3).double()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        optimizer.admit(starts, range(3))
        optimizer.step(*at_rest)
        optimizer.step(*at_rest)
        optimizer.retire([0])
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    peak = max(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]))
    estimate = bytes_needed(starts, Settings(thermo=True)).sum()
    assert estimate / 6 < peak < estimate


def test_ripples_that_come_with_a_torque_are_averaged_out_of_a_soft_mode():
    """A right angle of soft springs, whose bend is rippled to three times its curvature."""
    atoms = Atoms("Br3", [[2.3, 0, 0], [0, 0, 0], [0, 2.3, 0]])

    def rippled(height):
        def surface(positions):
            x = torch.tensor(positions, requires_grad=True)
            lengths = (bonds := x[[0, 2]] - x[1]).norm(dim=1)
            bend = (bonds[0] @ bonds[1] / lengths.prod()).asin()
            energy = 5 * (lengths - 2.3).square().sum() + bend**2 / 4 - height * (200 * bend).cos()
            energy.backward()
            return energy.item(), -x.grad.numpy()

        return surface

    torqued = with_torque(rippled(2.5e-5), 1e-3, np.eye(3)[2])
    smooth, plain, averaged = (
        relax(atoms, surface, frequencies=True, max_steps=0).keys[FREQUENCIES][0]
        for surface in (rippled(0), rippled(2.5e-5), torqued)
    )
    assert plain > 1.5 * smooth
    assert averaged == pytest.approx(smooth, rel=0.08)
