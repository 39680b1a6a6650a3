"""By default a result is a minimum, and the check costs little where no saddle is likely."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc100, fcc111, molecule
from ase.constraints import FixAtoms
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers
from samples import rattled
from surfaces import (
    Operations,
    Watched,
    case,
    emt,
    evaluate,
    linear_water,
    relax_all,
    structure,
    xtb,
)
from surfaces import relax as relaxed

from autobatch.chem.units import KCAL
from autobatch.core.result_keys import LOWEST_FREQUENCY, MINIMUM
from autobatch.core.results import OUT_OF_EVALUATIONS, Status
from autobatch.core.start import Goal, Start, StopRule
from autobatch.optimize import Optimizer
from autobatch.optimize.curvature.matrices import lowest_eigenvector
from autobatch.optimize.curvature.suspicion import is_symmetric_crystal, symmetric_molecules

FAULTS = Path(__file__).parents[1] / "fixtures/faults"
XTB = ("--model", "gfn2-xtb")


def keys(path, name):
    return [atoms.info.get(f"relax_{name}") for atoms in ase.io.iread(path)]


def energies(path):
    return np.array([atoms.get_potential_energy() for atoms in ase.io.iread(path)]) / KCAL


def from_mmff(smiles):
    """With a little noise, so that it has no symmetry to give it away."""
    graph = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(graph, randomSeed=1)
    rdForceFieldHelpers.MMFFOptimizeMolecule(graph, maxIters=2000)
    numbers = [atom.GetAtomicNum() for atom in graph.GetAtoms()]
    return rattled(Atoms(numbers, graph.GetConformer().GetPositions()), by=0.004)


def test_symmetric_starts_end_as_minima_which_are_not_checked_again(relax):
    starts = FAULTS / "symmetric_starts.xyz"
    assert relax("run", starts, *XTB, "--no-ensure-minimum", "-o", "kept.xyz").returncode == 0
    assert keys("kept.xyz", "minimum") == [None] * 5
    assert relax("run", starts, *XTB, "-o", "minima.xyz").returncode == 0
    barriers = energies("kept.xyz") - energies("minima.xyz")
    assert barriers == pytest.approx([2.7, 6.1, 2.6, 31.3, 8.5], abs=0.1)
    assert keys("minima.xyz", "minimum") == ["free"] * 5

    assert relax("run", "minima.xyz", *XTB, "-o", "again.xyz").returncode == 0
    assert keys("again.xyz", "evaluations") == [1] * 5
    assert keys("again.xyz", "minimum") == ["free"] * 5


def test_only_the_minimum_that_was_found_is_trusted(relax):
    flat = ase.io.read(FAULTS / "symmetric_starts.xyz", 1)
    flat.write("flat.xyz")
    relax("run", "flat.xyz", *XTB, "-o", "minimum.xyz")
    relax("run", "flat.xyz", *XTB, "--no-ensure-minimum", "-o", "unchecked.xyz")
    relax("run", "flat.xyz", *XTB, "--freeze", "2,1,3,4", "-o", "held.xyz")
    assert keys("held.xyz", "minimum") == ["constrained"]
    assert energies("held.xyz") == pytest.approx(energies("unchecked.xyz"), abs=0.01)
    edited = ase.io.read("minimum.xyz")
    edited.positions = ase.io.read("unchecked.xyz").positions
    edited.calc.atoms = edited.copy()
    ase.io.write("saddles.xyz", [edited, ase.io.read("unchecked.xyz"), ase.io.read("held.xyz")])
    assert relax("run", "saddles.xyz", *XTB, "--release", "-o", "out.xyz").returncode == 0
    assert energies("out.xyz") == pytest.approx([*energies("minimum.xyz")] * 3, abs=0.01)


@pytest.mark.parametrize("smiles", ["CC(=O)OC", "CCC(C)=O", "Cc1cccs1"])
def test_a_hinge_that_the_force_field_leaves_on_its_barrier_is_pushed_off(smiles):
    atoms = from_mmff(smiles)
    if smiles == "Cc1cccs1":
        atoms.rotate_dihedral(5, 1, 0, 6, 60, indices=[6, 7, 8])
    found = [relaxed(atoms, xtb(atoms), ensure_minimum=asked) for asked in (False, None)]
    ends = [structure(Atoms(atoms.numbers, outcome.positions)) for outcome in found]
    before, after = relax_all(ends, [xtb(atoms)] * 2, ensure_minimum=True, max_steps=0)
    assert before.keys[LOWEST_FREQUENCY] < -30 and after.keys[LOWEST_FREQUENCY] > 20
    assert found[1].status is Status.CONVERGED and found[1].energy < found[0].energy


def test_an_ordinary_minimum_is_returned_untouched_for_one_more_evaluation():
    atoms = rattled("trans-butane")
    plain, checked = (relaxed(atoms, xtb(atoms), ensure_minimum=asked) for asked in (False, None))
    assert np.array_equal(plain.positions, checked.positions) and plain.energy == checked.energy
    assert (checked.evaluations, checked.keys) == (plain.evaluations + 1, {MINIMUM: "free"})


def test_a_test_that_fails_clears_nothing():
    atoms = from_mmff("CC(=O)OC")
    plain = relaxed(atoms, xtb(atoms))
    spoiled = Watched(xtb(atoms), {plain.evaluations + 1}, lambda e, f: (e, f * np.nan))
    assert relaxed(atoms, spoiled, ensure_minimum=None).energy < plain.energy - 1e-3


def test_a_symmetric_adatom_leaves_its_bridge_in_cartesians():
    slab = fcc100("Cu", (2, 2, 2), vacuum=5)
    add_adsorbate(slab, "Au", 2.0, "bridge")
    slab.constraints = [FixAtoms(range(4))]
    plain, freed = (relaxed(slab, emt(slab), ensure_minimum=asked) for asked in (False, None))
    assert freed.energy < plain.energy - 0.2 and not freed.flags


@pytest.mark.parametrize("frequencies", [False, True])
def test_a_saddle_is_a_success_only_if_it_was_asked_for(frequencies):
    atoms = linear_water()
    kept = relaxed(atoms, xtb(atoms), ensure_minimum=False, frequencies=frequencies)
    assert kept.status is Status.CONVERGED and not kept.positions[:, 1:].round(9).any()
    atoms.positions = kept.positions
    unmoved = relaxed(atoms, xtb(atoms), ensure_minimum=None, frequencies=frequencies, max_steps=0)
    assert unmoved.status is Status.CONVERGED and MINIMUM not in unmoved.keys
    for limit in range(2, 6):  # One of these is reached just as the line has relaxed.
        settings = {"ensure_minimum": None, "frequencies": frequencies, "max_steps": limit}
        stopped = relaxed(linear_water(), xtb(atoms), **settings)
        assert stopped.status is Status.UNCONVERGED and "--max-steps" in stopped.reason


def test_the_checks_count_within_the_evaluations_of_a_start():
    atoms = from_mmff("CC(=O)OC")
    at_saddle = relaxed(atoms, xtb(atoms)).evaluations
    limits = range(at_saddle, at_saddle + 4)
    starts = [
        Start(structure(atoms), Goal.MINIMUM, StopRule(limit), is_input=True) for limit in limits
    ]
    outcomes = relax_all(starts, [xtb(atoms)] * 4, ensure_minimum=None)
    assert [(o.reason, o.evaluations) for o in outcomes] == [
        (OUT_OF_EVALUATIONS, n) for n in limits
    ]


def test_a_search_writes_no_planar_saddle(relax):
    assert relax("search", FAULTS / "planar_saddles.smi", *XTB, "-o", "out.xyz").returncode == 0
    assert keys("out.xyz", "parent") == [0, 1, 1, 2, 2, 2]
    relax("run", "out.xyz", *XTB, "--ensure-minimum", "--max-steps", "0", "-o", "checked.xyz")
    assert min(keys("checked.xyz", "lowest_frequency")) > 0


def test_the_checks_wait_for_nothing_and_do_no_more_for_many_structures_than_for_few():
    counts = []
    for copies in 2, 2, 3:  # The first fills the caches.
        cases = [case("CH3CH2OH"), (molecule("C2H6"), case("C2H6")[1])] * copies
        optimizer, phases = Optimizer(), set()
        optimizer.admit([structure(atoms) for atoms, _ in cases], range(len(cases)))
        operations = Operations()
        while len(optimizer):
            phases |= {type(bucket).__name__ for bucket in optimizer.buckets}
            answer = evaluate(optimizer, [surface for _, surface in cases])
            with operations:
                optimizer.step(*answer)
        counts.append(operations.counts)
    assert phases == {"Minimisation", "HingeTests", "SuspectMode"} and counts[1] == counts[2]
    waits = {"_local_scalar_dense", "nonzero", "_linalg_check_errors", "_linalg_eigh", "equal"}
    assert not waits & set(counts[1])


@pytest.mark.parametrize("name", ["H2O2", "CH3CH2OH", "C6H6", "CH4", "C2H2", "CH3CONH2", "C60"])
def test_symmetry_shows_in_any_orientation_and_at_three_decimals(name):
    atoms = molecule(name)
    atoms.rotate(37, (1, 2, 3))
    shaken = atoms.positions + np.random.default_rng(0).normal(0, 0.05, (len(atoms), 3))
    positions = np.pad([atoms.positions.round(3) + 5, shaken], [(0, 0), (0, 3), (0, 0)])
    found = symmetric_molecules(np.pad([atoms.numbers] * 2, [(0, 0), (0, 3)]), positions)
    assert found.tolist() == [name != "CH3CONH2", False]


@pytest.mark.parametrize(
    "crystal",
    [bulk("Mg") * (3, 2, 1), bulk("ZnO", "wurtzite", 3.25, c=5.2), fcc111("Pt", (2, 2, 3), 4, 6)],
    ids=lambda atoms: atoms.get_chemical_formula(),
)
def test_a_crystal_is_symmetric_until_it_is_shaken(crystal):
    assert is_symmetric_crystal(structure(crystal))
    assert not is_symmetric_crystal(structure(rattled(crystal.copy())))


def test_the_lowest_eigenvector_is_that_of_lapack_and_a_bad_matrix_spoils_no_other():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 20, 20)))[0]
    matrices = axes * [-1e-4, 1e-4, *np.geomspace(1e-2, 1e3, 18)] @ axes.mT
    expected = np.linalg.eigh(matrices)[1][:2, :, 0]
    matrices[2, 0, 0] = np.nan
    found = lowest_eigenvector(torch.from_numpy(matrices)).numpy()[..., 0]
    assert abs(np.vecdot(found[:2], expected)) == pytest.approx(1, abs=1e-9)
    assert np.isnan(found[2]).all()
