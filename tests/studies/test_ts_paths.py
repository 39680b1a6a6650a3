"""Placing the ends of a reaction, and the paths between them, which need no potential."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from scipy.spatial.distance import pdist

from autobatch.core.results import Outcome, Record, Status
from autobatch.io.atoms import from_atoms
from autobatch.studies.ts.paths import Metric, geodesic
from autobatch.studies.ts.placement import End, arrangements
from autobatch.studies.ts.proof import ends_reached
from benchmarks.barriers import drawn, drawn_ends


def record(atoms):
    return Record(from_atoms(0, atoms), Outcome(Status.CONVERGED, energy=-1.0))


def test_the_gradient_of_a_paths_length_equals_finite_differences():
    water, random = molecule("H2O"), np.random.default_rng(0)
    images = water.positions + random.normal(0, 0.2, (4, 3, 3))
    metric, step = Metric(water.numbers, images), random.normal(0, 1e-6, images.shape)
    change = metric.action(images + step)[0] - metric.action(images - step)[0]
    assert np.sum(metric.action(images)[1] * step) == pytest.approx(change / 2, rel=1e-5)


def test_a_path_leads_around_the_atoms_on_its_straight_line():
    start = np.array([(0, 0, 0), (0, 0, 1.15), (0, 0, -1.06)])
    end = np.array([(0, 0, 0), (0, 0, 1.15), (0, 0, 2.15)])
    images = geodesic(np.array([6, 7, 1]), start, end, 0.5).images
    assert min(pdist(image).min() for image in images) > 0.95
    assert np.array_equal(images[[0, -1]], [start, end])


@pytest.mark.parametrize("seed", [1, 2])
def test_a_diene_is_folded_and_its_partner_laid_on_it(seed):
    reactant, product = drawn_ends("Diels-Alder", seed)
    reactant.set_dihedral(0, 1, 2, 3, 180, indices=[3, 9, 10, 11])
    ends = [record(each) for each in (reactant, product)]
    _, (start, end) = arrangements(ends[0].structure, *map(End.of, ends))
    placed = Atoms(reactant.numbers, start)
    assert np.cos(np.radians(placed.get_dihedral(0, 1, 2, 3))) > 0.8
    assert [placed.get_distance(0, 5), placed.get_distance(3, 4)] == pytest.approx([3, 3], abs=0.3)
    assert np.linalg.norm(end - start, axis=1).max() < 2.5


@pytest.mark.parametrize(
    ("found", "reached"),
    [
        ("[CH2:1]=[CH:2][CH2:3][CH2:4][CH:5]=[CH2:6]", 1),  # only another conformer
        ("[CH2:3]=[CH:2][CH2:1][CH2:6][CH:5]=[CH2:4]", 2),
    ],
)
def test_the_same_molecule_is_not_enough_where_bonds_are_to_move(found, reached):
    before = record(drawn("[CH2:1]=[CH:2][CH2:3][CH2:4][CH:5]=[CH2:6]", 1))
    after = record(drawn("[CH2:3]=[CH:2][CH2:1][CH2:6][CH:5]=[CH2:4]", 2))
    assert ends_reached([before, record(drawn(found, 3))], [before, after]) == reached


def test_another_stereoisomer_is_another_end():
    ends = [record(each) for each in drawn_ends("imine")]
    assert ends_reached(ends, ends) == 2 and ends_reached([ends[0]] * 2, ends) == 1
