"""The search for a saddle, the proof of its order, and the descents from it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import add_adsorbate, fcc100, molecule
from ase.calculators.morse import MorsePotential
from ase.constraints import FixAtoms, FixBondLength
from ase.vibrations import VibrationsData
from surfaces import Watched, emt, evaluate, of_calculator, structure, xtb
from tblite.ase import TBLite
from torch.profiler import ProfilerActivity, profile

from autobatch.core.result_keys import FREQUENCIES, LOWEST_FREQUENCY, MODE, SEARCH_EVALUATIONS
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.core.start import Goal, Start
from autobatch.device.batch import Rounding
from autobatch.optimize import Optimizer, bytes_needed


def finish(starts, surfaces, **settings):
    optimizer, outcomes = Optimizer(**{"fmax": 0.01} | settings), {}
    optimizer.admit(starts, range(len(starts)))
    while len(optimizer):
        outcomes.update(optimizer.step(*evaluate(optimizer, surfaces)))
    return [outcomes[ticket] for ticket in range(len(starts))]


def saddle_of(atoms, surface=None, hints=None, **settings):
    start = Start(structure(atoms), Goal.SADDLE, **hints or {})
    return finish([start], [surface or xtb(atoms)], **settings)[0]


def at(atoms, outcome):
    moved = atoms.copy()
    moved.positions = outcome.positions
    return moved


def imaginary_modes(atoms, surface):
    """By ASE, from central differences in Cartesians."""
    moves = 0.004 * np.eye(atoms.positions.size).reshape(-1, len(atoms), 3)
    rows = [surface(atoms.positions - x)[1] - surface(atoms.positions + x)[1] for x in moves]
    hessian = np.reshape(rows, (len(moves), -1)) / 0.008
    data = VibrationsData.from_2d(atoms, (hessian + hessian.T) / 2)
    imaginary = data.get_frequencies().imag > 60
    return -data.get_frequencies().imag[imaginary], data.get_modes()[imaginary]


def bent_hcn():
    return Atoms("CNH", [[0, 0, 0], [1.18, 0, 0], [0.2, 1.15, 0]])


def twisted_ethane(angle=20):
    ethane = molecule("C2H6")
    ethane.rotate_dihedral(2, 0, 1, 5, 60 - angle, indices=[5, 6, 7])
    return ethane


def twist(ethane):
    return abs((ethane.get_dihedral(2, 0, 1, 5) + 60) % 120 - 60)


@pytest.mark.parametrize("settings", [{}, {"frequencies": True}, {"coordinates": "cartesian"}])
def test_a_saddle_has_the_one_imaginary_mode_of_the_full_hessian(settings):
    found = saddle_of(atoms := bent_hcn(), **settings)
    (frequency,), (mode,) = imaginary_modes(at(atoms, found), xtb(atoms))
    assert found.status is Status.CONVERGED and found.energy == pytest.approx(-146.5979, abs=1e-3)
    assert found.keys[LOWEST_FREQUENCY] == pytest.approx(frequency, rel=0.01)
    assert abs(found.keys[MODE] @ mode.ravel()) / np.linalg.norm(mode) > 0.999
    assert found.keys[SEARCH_EVALUATIONS] < min(found.evaluations, 20)
    assert (FREQUENCIES in found.keys) == ("frequencies" in settings)


def test_the_descents_end_on_either_side():
    found = saddle_of(atoms := bent_hcn())
    top, mode = structure(at(atoms, found)), found.keys[MODE].reshape(-1, 3)
    starts = [Start(top, Goal.DESCENT, direction=side * mode) for side in (1, -1)]
    ends = finish(starts, [xtb(atoms), xtb(atoms)])
    assert [end.status for end in ends] == [Status.CONVERGED] * 2
    angles = sorted(at(atoms, end).get_angle(2, 0, 1) for end in ends)
    assert angles == pytest.approx([0, 180], abs=2)


@pytest.mark.parametrize("solvation", [None, ("alpb", "water")])
def test_a_soft_saddle_is_found_without_a_hint(solvation):
    surface = of_calculator(atoms := twisted_ethane(), TBLite(solvation=solvation, verbosity=0))
    found = saddle_of(atoms, surface)
    assert found.status is Status.CONVERGED and twist(at(atoms, found)) < 2


def test_a_direction_leads_up_from_where_nothing_curves_down():
    atoms = twisted_ethane(45)
    direction = twisted_ethane(44).positions - atoms.positions
    found = saddle_of(atoms, hints={"direction": direction})
    assert found.status is Status.CONVERGED and twist(at(atoms, found)) < 2


def test_an_amine_inverts_through_a_flat_geometry():
    atoms = molecule("NH3")
    atoms.positions[0, 2] -= 0.2
    found = saddle_of(atoms)
    assert found.status is Status.CONVERGED and np.ptp(found.positions[:, 2]) < 0.01


def test_stated_bonds_lead_to_a_cycloaddition():
    """N₂O over ethylene has no angle or torsion between its two molecules without them."""
    nitrous_oxide = [[2.1, 1.1, 0.1], [2.5, 0, 0], [2.0, -1.1, 0]]
    hydrogens = [[-0.1, y, z] for y in (1.24, -1.24) for z in (0.92, -0.92)]
    atoms = Atoms("C2ON2H4", [[0, 0.68, 0], [0, -0.68, 0], *nitrous_oxide, *hydrogens])
    found = saddle_of(atoms, hints={"bonds": ((0, 2), (4, 1))})
    assert found.status is Status.CONVERGED and found.keys[SEARCH_EVALUATIONS] < 20
    assert found.energy == pytest.approx(-437.9422, abs=1e-3)


def test_a_symmetric_guess_keeps_no_mode_from_the_search():
    atoms = twisted_ethane(0)
    found = saddle_of(atoms)
    assert found.status is Status.CONVERGED and twist(at(atoms, found)) < 2


@pytest.mark.parametrize("frequencies", [False, True])
def test_a_saddle_of_second_order_is_pushed_off(frequencies):
    """Flat hydrazine curves down at both nitrogens, and about their bond."""
    places = [[0.7, 0, 0], [-0.7, 0, 0], *([x, y, 0] for x in (1.2, -1.2) for y in (0.87, -0.87))]
    atoms = Atoms("N2H4", places)
    atoms = at(atoms, finish([structure(atoms)], [xtb(atoms)], ensure_minimum=False)[0])
    assert len(imaginary_modes(atoms, xtb(atoms))[0]) > 1
    kept = saddle_of(atoms, frequencies=frequencies, max_steps=0)
    assert kept.status is Status.UNCONVERGED and "more than one imaginary" in kept.reason
    found = saddle_of(atoms, frequencies=frequencies)
    (frequency,), _ = imaginary_modes(at(atoms, found), xtb(atoms))
    assert found.status is Status.CONVERGED
    assert found.keys[LOWEST_FREQUENCY] == pytest.approx(frequency, rel=0.03)


def test_a_push_keeps_the_mode_that_was_asked_for():
    """Both methyl groups of propane are eclipsed, and either could stay so."""
    atoms, methyls = molecule("C3H8"), {1: [5, 7, 8], 2: [6, 9, 10]}
    for carbon, hydrogens in methyls.items():
        atoms.rotate_dihedral(3 - carbon, 0, carbon, hydrogens[0], 60, indices=hydrogens)
    atoms = at(atoms, finish([structure(atoms)], [xtb(atoms)], ensure_minimum=False)[0])
    turned = atoms.copy()
    turned.rotate_dihedral(2, 0, 1, 5, 1, indices=methyls[1])
    found = saddle_of(atoms, hints={"direction": turned.positions - atoms.positions})
    angles = at(atoms, found).get_dihedrals([[2, 0, 1, 5], [1, 0, 2, 6]])
    assert found.status is Status.CONVERGED
    assert np.cos(3 * np.radians(angles)) == pytest.approx([1, -1], abs=0.02)


@pytest.mark.parametrize("frequencies", [False, True])
def test_a_minimum_is_no_saddle(frequencies):
    atoms = molecule("H2O")
    atoms = at(atoms, finish([structure(atoms)], [xtb(atoms)], fmax=1e-4)[0])
    found = saddle_of(atoms, frequencies=frequencies)
    assert found.status is Status.UNCONVERGED and "minimum" in found.reason
    assert MODE not in found.keys


def test_a_bond_that_breaks_without_a_barrier_is_no_saddle():
    atoms = Atoms("H2", [[0, 0, 0], [1.3, 0, 0]])
    found = saddle_of(atoms, of_calculator(atoms, MorsePotential(rho0=1.5, rcut1=8, rcut2=9)))
    assert found.status is Status.UNCONVERGED and "fell apart" in found.reason


@pytest.mark.parametrize("frequencies", [False, True])
@pytest.mark.parametrize(
    "constraint", [FixAtoms([0, 1]), FixBondLength(0, 1)], ids=["atoms", "bond"]
)
def test_constraints_hold_on_the_way_up_and_down(constraint, frequencies):
    atoms = bent_hcn()
    atoms.positions[1, 0] = 1.25
    atoms.set_constraint(constraint)
    found = saddle_of(atoms, frequencies=frequencies)
    top, mode = structure(at(atoms, found)), found.keys[MODE].reshape(-1, 3)
    (end,) = finish([Start(top, Goal.DESCENT, direction=mode)], [xtb(atoms)])
    assert found.status is end.status is Status.CONVERGED and end.energy < found.energy - 1
    assert [at(atoms, x).get_distance(0, 1) for x in (found, end)] == pytest.approx(
        [1.25] * 2, 1e-4
    )


def test_an_adatom_hops_over_the_bridge_of_a_slab():
    slab = fcc100("Al", size=(2, 2, 2), vacuum=5.0)
    add_adsorbate(slab, "Au", 1.9, "bridge", offset=(0, 0.1))
    slab.set_constraint(FixAtoms(range(4)))
    found = saddle_of(slab, emt(slab))
    assert found.status is Status.CONVERGED
    assert found.positions[-1, 1] == pytest.approx(slab.positions[4, 1], abs=0.03)
    assert abs(found.keys[MODE][-2]) > 0.8


def test_a_failed_evaluation_is_stepped_around():
    found = saddle_of(atoms := bent_hcn(), Watched(xtb(atoms), spoiled={2, 6}))
    assert found.status is Status.CONVERGED and found.energy == pytest.approx(-146.5979, abs=1e-3)


def test_a_saddle_takes_the_same_way_among_other_goals():
    images = bent_hcn(), twisted_ethane(), bent_hcn()
    goals = Goal.SADDLE, Goal.SADDLE, Goal.MINIMUM
    starts = [Start(structure(atoms), goal) for atoms, goal in zip(images, goals, strict=True)]
    together, alone = finish(starts, [*map(xtb, images)]), saddle_of(images[0])
    assert [MODE in outcome.keys for outcome in together] == [True, True, False]
    assert together[0].evaluations == alone.evaluations
    np.testing.assert_allclose(together[0].positions, alone.positions, atol=1e-6)


def test_saddles_and_descents_are_precise_beside_rough_relaxations():
    start = Start(structure(bent_hcn()), direction=np.eye(3))
    optimizer = Optimizer.of(Settings(), "cpu", Rounding(force=0.002, smooth=0.5))
    goals = Goal.AS_SET, Goal.SADDLE, Goal.DESCENT
    optimizer.admit([replace(start, goal=goal) for goal in goals], range(3))
    assert optimizer.batch.tickets[optimizer.batch.rough].tolist() == [0]


def test_the_memory_of_a_search_is_within_its_estimate():
    structures, optimizer = [structure(molecule("C60"))] * 2, Optimizer()
    forces = torch.tensor(np.random.default_rng(0).normal(size=(120, 3)))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        optimizer.admit([Start(each, Goal.SADDLE) for each in structures], range(2))
        optimizer.step(torch.zeros(2).double(), forces)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    peak = max(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]))
    estimate = bytes_needed(structures, optimizer.settings, Goal.SADDLE).sum()
    assert estimate / 6 < peak < estimate
