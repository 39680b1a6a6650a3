"""Coordinates, the model Hessian and the L-BFGS algebra, against independent references."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from ase.collections import s22
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigh, null_space
from scipy.spatial.transform import Rotation
from surfaces import relax, xtb

from autobatch.device.rows import padded
from autobatch.optimize.coordinates import primitives
from autobatch.optimize.coordinates.internals import Internals
from autobatch.optimize.coordinates.molecule_primitives import MoleculePrimitives
from autobatch.optimize.coordinates.topology import Topology
from autobatch.optimize.freedom import DegreesOfFreedom
from autobatch.optimize.layout import Layout, capacity
from autobatch.optimize.steps.lbfgs import MEMORY, History
from autobatch.optimize.steps.quasi_newton import rigid_part

MOLECULES = ["H2", "H2O", "CO2", "CH3CN", "C3H4_D2d", "2-butyne", "CH3CONH2", "bicyclobutane"]


def rattled(name: str) -> Atoms:
    atoms = s22[name] if name in s22.names else molecule(name)
    atoms.rattle(0.02, seed=3)
    return atoms


def system_of(atoms: Atoms) -> tuple[Internals, torch.Tensor]:
    n = int(capacity(len(atoms)))
    numbers, positions = padded([atoms.numbers], n), padded([atoms.positions], n)
    listed = MoleculePrimitives.of(numbers, positions, numbers > 0)
    free = torch.from_numpy(numbers > 0)[..., None].repeat(1, 1, 3)
    tables = listed.tables(Layout(n, *listed.crowding().tolist()))
    return Internals.of(tables, DegreesOfFreedom(free)), torch.from_numpy(positions)


def topology_of(atoms: Atoms) -> Topology:
    return Topology.of(atoms.numbers[None], atoms.positions[None], atoms.numbers[None] > 0)


def links(points: np.ndarray) -> primitives.Links:
    return primitives.Links.of(torch.from_numpy(np.diff(points, axis=0).T)[None, ..., None])


@given(st.integers(0, 10_000))
@settings(max_examples=25, deadline=None)
def test_values_agree_with_ase(seed):
    atoms = Atoms("C4", np.random.default_rng(seed).normal(size=(4, 3)))
    x = atoms.positions
    bend = primitives.Bends(links(x[:3]), torch.zeros(1, 3, 1).double(), torch.tensor([[False]]))
    torsion = primitives.Torsions(links(x))
    assert primitives.Distances(links(x[:2])).values.item() == pytest.approx(
        atoms.get_distance(0, 1)
    )
    assert 180 - np.degrees(bend.values.item()) == pytest.approx(atoms.get_angle(0, 1, 2))
    assert np.degrees(torsion.values.item()) % 360 == pytest.approx(atoms.get_dihedral(0, 1, 2, 3))


@pytest.mark.parametrize("name", [*MOLECULES, "Water_dimer"])
def test_wilson_matrix_and_metric_agree_with_finite_differences(name):
    atoms = rattled(name)
    system, positions = system_of(atoms)
    local, n = system.at(positions), 3 * len(atoms)
    nudges = torch.eye(positions.numel(), dtype=torch.float64)[:n].view(n, *positions.shape)
    changes = [
        system.at(positions + 1e-6 * d).step_from(system.measure(positions - 1e-6 * d)[0])
        for d in nudges
    ]
    numerical = torch.cat(changes).T / 2e-6
    used = local.force_constants[0] > 0
    analytic = torch.cat([local.wilson.times(d) for d in nudges]).T
    np.testing.assert_allclose(analytic[used], numerical[used], atol=1e-7)

    transposed = local.wilson.transposed_times(local.force_constants).flatten()[:n]
    np.testing.assert_allclose(transposed, numerical.T @ local.force_constants[0], atol=1e-6)
    metric = local.wilson.metric(local.force_constants)[0, :n, :n]
    np.testing.assert_allclose(
        metric, numerical.T @ (local.force_constants.T * numerical), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "bonds", "angles", "linear", "dihedrals"),
    [
        ("Cl", 0, 0, 0, 0),
        ("N2", 1, 0, 0, 0),
        ("C2H2", 3, 0, 2, 0),
        ("C2H6", 7, 12, 0, 9),
        ("C6H6", 12, 18, 0, 24),
        ("C3H6_D3h", 9, 18, 0, 24),
        ("CH3CN", 5, 6, 1, 0),
        ("C3H4_D2d", 6, 6, 1, 4),
        ("2-butyne", 9, 12, 2, 9),
    ],
)
def test_coordinates_of_known_molecules(name, bonds, angles, linear, dihedrals):
    found = topology_of(molecule(name))
    counts = found.bonded.sum() // 2, len(found.angles), len(found.linear), len(found.dihedrals)
    assert counts == (bonds, angles, linear, dihedrals)


def test_fragments_are_the_molecules_in_any_atom_order():
    dimer = s22["Phenol_dimer"]
    order = np.random.default_rng(0).permutation(len(dimer))
    label = topology_of(dimer[order]).fragment
    assert np.array_equal(label == label[0], (order < 13) == (order[0] < 13))


def test_a_step_in_a_torsion_follows_the_arc():
    ethane = molecule("C2H6")
    twisted = ethane.copy()
    twisted.rotate_dihedral(2, 0, 1, 5, 30, indices=[5, 6, 7])
    system, positions = system_of(ethane)
    local = system.at(positions)
    wanted = system.at(system_of(twisted)[1]).step_from(local.values)
    back = local.back_transform(local.inverse_hessian(local.force_constants * wanted))
    arrived = Atoms(ethane.numbers, back.positions[0].numpy())
    assert not back.failed
    assert arrived.get_dihedral(2, 0, 1, 5) == pytest.approx(
        twisted.get_dihedral(2, 0, 1, 5), abs=2
    )
    # A straight step of this size stretches the bond by 0.03 Å.
    assert arrived.get_distance(1, 5) == pytest.approx(ethane.get_distance(1, 5), abs=0.002)


@pytest.mark.parametrize("pairs", [0, 3, MEMORY + 5])
def test_compact_form_equals_dense_bfgs_updates(pairs):
    random, n = np.random.default_rng(pairs), 60
    root = random.normal(size=(n, n))
    hessian, first_guess = root @ root.T / n + np.eye(n), random.uniform(0.5, 2, n)
    history, inverse = History.empty(torch.zeros(1, n, dtype=torch.float64)), np.diag(first_guess)
    for k in range(pairs):
        s = random.normal(size=n)
        y, usable = hessian @ s, k % 4 != 1
        history.append(torch.tensor(s)[None], torch.tensor(y)[None], torch.tensor([usable]))
        if usable and k >= pairs - MEMORY:
            left = np.eye(n) - np.outer(s, y) / (s @ y)
            inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    gradient = random.normal(size=n)
    step = history.newton_step(
        torch.tensor(gradient)[None], lambda v: v * torch.tensor(first_guess)
    )
    np.testing.assert_allclose(step[0], -inverse @ gradient, atol=1e-10)


@pytest.mark.parametrize("name", ["Cl", "CO2", "CH3CONH2"])
def test_rigid_part_is_the_least_squares_fit_of_a_rigid_motion(name):
    x = molecule(name).positions + 5.0
    forces = np.random.default_rng(0).normal(size=x.shape)
    motions = np.array([m.ravel() for e in np.eye(3) for m in (e + 0 * x, np.cross(e, x))]).T
    fitted = motions @ np.linalg.lstsq(motions, forces.ravel(), rcond=1e-9)[0]
    arguments = (torch.from_numpy(padded([a], 16)) for a in (forces, x, np.ones(len(x), bool)))
    np.testing.assert_allclose(rigid_part(*arguments)[0, : len(x)].flatten(), fitted, atol=1e-6)


@pytest.mark.parametrize(("name", "limit"), [("CO2", 55), ("N2O", 25)])
def test_a_linear_bend_is_outgrown_at_the_same_angle_in_any_orientation(name, limit):
    straight = molecule(name)
    centre = straight.get_all_distances().sum(axis=1).argmin()
    for turn in Rotation.random(8, rng=0):
        system, _ = system_of(Atoms(straight.numbers, turn.apply(straight.positions)))
        for degrees in limit - 0.5, limit + 0.5:
            x = straight.positions - straight.positions[centre]
            x[2] = Rotation.from_euler("x", degrees, degrees=True).apply(x[2])
            positions = torch.from_numpy(padded([turn.apply(x)], 8))
            kinds = system.distances_and_bends(system.chains.links(positions))
            assert system.stale(positions, *kinds).item() == (degrees > limit)


def model_hessian(atoms: Atoms) -> np.ndarray:
    system, positions = system_of(atoms)
    local, n = system.at(positions), 3 * len(atoms)
    return local.wilson.metric(local.force_constants)[0, :n, :n].numpy()


@pytest.mark.parametrize("name", ["CH3CH2OH", "CH3COOH", "Formic_acid_dimer"])
def test_the_model_is_within_a_fifth_of_the_real_hessian_for_most_modes(name):
    atoms = rattled(name)
    surface = xtb(atoms)
    x = atoms.positions = relax(atoms, surface, fmax=1e-3).positions
    nudges = 0.005 * np.eye(x.size).reshape(-1, *x.shape)
    hessian = np.array([(surface(x - d)[1] - surface(x + d)[1]).ravel() / 0.01 for d in nudges])
    modes = null_space([m.ravel() for e in np.eye(3) for m in (e + 0 * x, np.cross(e, x))])
    ratios = eigh(*(modes.T @ h @ modes for h in (hessian, model_hessian(atoms))))[0]
    assert np.median(np.abs(np.log(ratios))) < np.log(1.2)


@pytest.mark.parametrize("name", ["CH3CONH2", "Adenine-thymine_Watson-Crick_complex"])
def test_the_model_does_not_depend_on_the_orientation_and_hardly_on_the_order_of_the_atoms(name):
    atoms, turned = rattled(name), rattled(name)
    turned.rotate(50, (1, 2, 3))
    shuffled = atoms[np.random.default_rng(0).permutation(len(atoms))]
    spectra = [np.linalg.eigvalsh(model_hessian(each)) for each in (atoms, turned, shuffled)]
    np.testing.assert_allclose(spectra[1], spectra[0], rtol=1e-6)
    np.testing.assert_allclose(spectra[2], spectra[0], rtol=0.1)  # An improper has a direction.


def test_an_element_that_the_fit_never_met_keeps_the_simple_model():
    chloride = molecule("AlCl3")
    bond = chloride.get_distances(0, [1, 2, 3]).min() - 1.21 - 1.02
    system, positions = system_of(chloride)
    stiffest = system.at(positions).force_constants[0, :6].max()
    assert stiffest.item() == pytest.approx(21 * 0.6**2 * np.exp(-5.1 * bond))


def test_atoms_whose_distance_was_too_long_to_list_get_new_coordinates_when_they_meet():
    row = Atoms("Ar40", [[4.0 * k, 0, 0] for k in range(40)])
    system, positions = system_of(row)
    for height, stale in (5.0, False), (3.5, True):
        positions[0, 39] = torch.tensor([0, height, 0])
        kinds = system.distances_and_bends(system.chains.links(positions))
        assert system.stale(positions, *kinds).item() == stale
