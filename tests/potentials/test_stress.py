"""Stress from every potential: the derivative of its energy, and what its maker's code gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.neighborlist import neighbor_list
from contract import SMALL, in_state, load, random_checkpoint, sevennet
from dftd3.ase import DFTD3
from samples import CPU, SMALL_ORB, CappedMemory, batch_of, rattled, slab
from tblite.ase import TBLite

from autobatch import RelaxError
from autobatch.batching.budget import Budget
from autobatch.device import neighbours
from autobatch.engine.evaluator import Evaluator
from autobatch.potentials import loading
from autobatch.potentials.d3 import D3

pytestmark = pytest.mark.filterwarnings("ignore")

SHEAR = np.array([[0.97, 0.05, -0.03], [0.01, 1.02, 0.08], [0.04, -0.02, 0.95]])


def deformed(atoms, matrix):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell @ matrix, scale_atoms=True)
    return atoms


def triclinic(atoms):
    """Without symmetry, and with an atom outside the cell."""
    atoms = deformed(rattled(atoms, by=0.08), SHEAR)
    atoms.positions[0] += 2 * atoms.cell[0] - atoms.cell[1]
    return in_state(atoms)


def carbide():
    return triclinic(bulk("SiC", "zincblende", 4.4))


def ice():
    water = rattled("H2O")
    water.cell, water.pbc = [3.6, 3.8, 4.0], True
    return triclinic(water)


def metal():
    return triclinic(bulk("Cu").repeat((2, 1, 1)))


def left_handed(atoms):
    atoms.cell = atoms.cell[[1, 0, 2]]
    return atoms


def strained(images, which=True):
    return replace(batch_of(images), strained=np.full(len(images), which))


def by_differences(potential, atoms, step):
    """The central difference of the energy under each of the six strains."""
    rows, columns = np.triu_indices(3)
    strains = np.zeros((6, 3, 3))
    strains[range(6), rows, columns] = step
    strains = (strains + strains.mT) / 2
    images = [deformed(atoms, np.eye(3) + strain) for strain in [*strains, *-strains]]
    more, less = potential(batch_of(images)).energies.numpy().reshape(2, 6)
    stress = np.zeros((3, 3))
    stress[rows, columns] = stress[columns, rows] = (more - less) / (2 * step * atoms.get_volume())
    return stress


def assert_stress(potential, atoms, expected, tolerance):
    """Alone; and among a molecule, a fixed cell and itself in a left-handed cell."""
    alone = potential(strained([atoms])).stresses
    assert alone.dtype == torch.float64
    assert np.abs(expected).min() > 2 * tolerance
    np.testing.assert_allclose(alone[0], expected, atol=tolerance, rtol=0)
    images = [in_state(rattled("H2O")), atoms, atoms, left_handed(atoms.copy())]
    mixed, plain = (
        potential(strained(images, [False, True, False, True])),
        potential(batch_of(images)),
    )
    np.testing.assert_allclose(mixed.stresses[[1, 3]], alone.expand(2, 3, 3), atol=2e-6, rtol=1e-5)
    assert not mixed.stresses[[0, 2]].any()
    assert plain.stresses is None
    np.testing.assert_allclose(mixed.energies, plain.energies, atol=2e-5, rtol=0)
    np.testing.assert_allclose(mixed.forces, plain.forces, atol=1e-4, rtol=0)


def stress_by(calculator, atoms):
    return Atoms(atoms, calculator=calculator).get_stress(voigt=False)


@pytest.mark.parametrize("run", [10**6, 1], ids=["at once", "one by one"])
def test_fast_orbs_stress_is_the_derivative_of_its_energy(run, monkeypatch):
    monkeypatch.setattr(loading, "host_run", lambda _: run)
    loaded, _ = load(model="orb-v3", weights=SMALL_ORB, d3=False, precision="float64")
    assert loaded.code == "fast"
    assert_stress(loaded.potential, ice(), by_differences(loaded.potential, ice(), 1e-5), 1e-8)


@pytest.mark.parametrize(
    "name", ["orb-v3-conservative-inf-omat", "orb-v3-direct-inf-omat", "orbmol-v2"]
)
def test_orbs_stress_equals_orb_models(name, tmp_path, monkeypatch):
    from orb_models.forcefield.inference.calculator import ORBCalculator

    path = tmp_path / "small.ckpt"
    network, adapter = random_checkpoint(name, path, monkeypatch, SMALL)
    network.enable_stress()
    # Squeezed, so that the nuclear repulsion counts.
    atoms = deformed(ice(), 0.65 * np.eye(3))
    with torch.compiler.set_stance("force_eager"):
        expected = stress_by(ORBCalculator(network, adapter, device="cpu"), atoms)
        assert_stress(load(model=name, weights=path, d3=False)[0].potential, atoms, expected, 2e-6)
        if name == "orbmol-v2":
            exact = load(model=name, weights=path, precision="float64")[0].potential
            assert_stress(exact, atoms, by_differences(exact, atoms, 1e-5), 2e-6)


def test_sevennets_stress_equals_its_calculators_and_d3_adds_to_it():
    ours, theirs = sevennet()
    expected = stress_by(theirs, carbide())
    expected += D3(CPU)(strained([carbide()])).stresses[0].numpy()
    assert_stress(ours, carbide(), expected, 2e-6)


@pytest.mark.parametrize("atoms", [carbide(), ice()], ids=["SiC", "ice"])
def test_d3s_stress_is_the_derivative_of_its_faded_energy(atoms):
    assert_stress(D3(CPU), atoms, by_differences(D3(CPU), atoms, 2e-3), 4e-6)


def test_d3s_stress_equals_the_dftd3_packages_but_for_the_cutoff():
    reference = DFTD3(damping="d3bj", params_tweaks={"method": "pbe", "atm": False})
    found = D3(CPU)(strained([ice()])).stresses[0]
    np.testing.assert_allclose(found, stress_by(reference, ice()), atol=1e-5)


def test_xtbs_stress_follows_the_cell_from_a_warm_start():
    loaded, batch = load(model="gfn2-xtb")[0], strained([ice()])
    smaller = deformed(ice(), 0.95 * np.eye(3))
    loaded.potential(batch)
    found = loaded.potential(replace(strained([smaller]), structures=batch.structures)).stresses[0]
    expected = stress_by(TBLite(accuracy=0.01, verbosity=0), smaller)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_calculators_stress():
    potential = load(calculator="samples:emt")[0].potential
    assert_stress(potential, metal(), stress_by(EMT(), metal()), 1e-12)


@pytest.mark.parametrize("large", [2000, 1], ids=["every pair", "cell list"])
def test_no_neighbour_is_lost_as_a_cell_shrinks(large, monkeypatch):
    monkeypatch.setattr(neighbours, "LARGE", large)
    network, dispersion = load(model="orb-v3", weights=SMALL_ORB, d3=False)[0].potential, D3(CPU)
    network.model = replace(network.model, nearest=None)
    reference = DFTD3(damping="d3bj", params_tweaks={"method": "pbe", "atm": False})
    for scale in (2.0, 1.0, 0.7):
        atoms = deformed(ice(), scale * np.eye(3))
        batch = strained([atoms])
        assert network(batch).edges.tolist() == [len(neighbor_list("i", atoms, 6.0))]
        assert len(neighbours.find_edges(batch, 22.0)) == len(neighbor_list("i", atoms, 22.0))
        expected = Atoms(atoms, calculator=reference).get_potential_energy()
        assert float(dispersion(batch).energies) == pytest.approx(expected, rel=5e-3)


def evaluator_of(potential, count):
    budget = Budget()
    budget.add(list(range(count)), [0.4] * count)
    return Evaluator(potential, budget, CappedMemory(2**30))


def test_stresses_survive_splitting_and_one_that_is_not_finite_fails_alone():
    emt = load(calculator="samples:emt")[0].potential

    def potential(batch, rough=False):
        prediction = emt(batch)
        if 3 in batch.tickets:
            prediction.stresses[batch.tickets.tolist().index(3), 0, 1] = torch.inf
        return prediction

    images = [rattled("CH4"), slab(), *(deformed(metal(), s * np.eye(3)) for s in (0.9, 1, 1.1))]
    evaluator = evaluator_of(potential, len(images))
    found = evaluator(strained(images, [False, False, True, True, True]))
    assert not found.stresses[:2].any()
    for row in (2, 4):
        np.testing.assert_allclose(found.stresses[row], stress_by(EMT(), images[row]), atol=1e-12)
    assert found.energies.isnan().tolist() == [False, False, False, True, False]
    assert list(evaluator.faults) == [3]
    assert "stress that is not finite" in evaluator.faults[3].text


def test_a_calculator_without_stress_stops_the_job():
    evaluator = evaluator_of(load(calculator="samples:Springs")[0].potential, 2)
    with pytest.raises(RelaxError, match=r"Springs gives no stress.*leave out --relax-cell"):
        evaluator(strained([rattled("H2O"), metal()], [False, True]))


def test_an_element_that_a_calculator_lacks_is_not_taken_for_a_lack_of_stress():
    evaluator = evaluator_of(load(calculator="samples:emt")[0].potential, 2)
    assert evaluator(strained([carbide(), metal()])).energies.isnan().tolist() == [True, False]


def test_a_direct_model_without_stress_stops_the_job(tmp_path, monkeypatch):
    name, path = "orb-v3-direct-omol", tmp_path / "small.ckpt"
    random_checkpoint(name, path, monkeypatch, SMALL)
    with pytest.raises(RelaxError, match=r"omol gives no stress.*conservative"):
        evaluator_of(load(model=name, weights=path)[0].potential, 1)(strained([ice()]))
