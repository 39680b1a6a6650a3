"""Held atoms, distances, angles and dihedrals: against ASE, and from the input to the output."""

import json
import math
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixInternals, Hookean
from ase.optimize import LBFGS
from samples import rattled
from surfaces import emt, relax, relax_all, structure, xtb
from tblite.ase import TBLite

import autobatch
from autobatch.chem.constraints.held import constrain
from autobatch.chem.constraints.internal_coordinates import rotated_to_targets
from autobatch.core.errors import SettingsError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Status
from autobatch.core.settings import Settings
from autobatch.io.atoms import from_atoms

BACKBONE = [0, 1, 2, 3]
XTB = "--model", "gfn2-xtb", "--scales-with", "n_atoms"


def constrained(atoms, *constraints, **info):
    atoms = rattled(atoms, by=0.03) if isinstance(atoms, str) else atoms
    atoms.constraints, atoms.info = list(constraints), info
    return atoms


def value_of(atoms, chain):
    measure = {2: atoms.get_distance, 3: atoms.get_angle, 4: atoms.get_dihedral}[len(chain)]
    return measure(*chain, mic=True)


def assert_held(atoms, chain, value):
    error = math.remainder(value_of(atoms, chain) - value, 360)
    assert abs(error) < (1e-4 if len(chain) == 2 else 0.01)


def ended(start, outcome):
    assert outcome.status is Status.CONVERGED and not outcome.fell_back
    return Atoms(start.numbers, outcome.positions, cell=start.cell, pbc=start.pbc)


def energy_by_ase(atoms, calculator):
    atoms = atoms.copy()
    atoms.calc = calculator
    assert LBFGS(atoms, logfile=None).run(0.005, 300)
    return atoms.get_potential_energy()


@pytest.mark.parametrize("coordinates", ["internal", "cartesian"])
@pytest.mark.parametrize("chain", [[0, 2], [0, 1, 2], [0, 1, 2, 3]])
def test_the_constrained_minimum_is_ases(chain, coordinates):
    atoms = rattled("CH3CH2OH", by=0.06)
    atoms.rotate_dihedral(0, 1, 2, 3, 40, indices=[3])
    kind = ("bonds", "angles_deg", "dihedrals_deg")[len(chain) - 2]
    atoms.constraints = [FixInternals(**{kind: [[None, chain]]})]
    outcome = relax(atoms, xtb(atoms), coordinates=coordinates)
    found = ended(atoms, outcome)
    assert_held(found, chain, value_of(atoms, chain))
    reference = energy_by_ase(atoms, TBLite(accuracy=0.1, verbosity=0))
    assert outcome.energy == pytest.approx(reference, abs=3e-4)

    remaining = outcome.forces.copy()
    FixInternals(**{kind: [[None, chain]]}).adjust_forces(found, remaining)
    assert outcome.fmax == pytest.approx(np.linalg.norm(remaining, axis=1).max(), abs=1e-5)
    assert outcome.fmax < 0.01 < np.linalg.norm(outcome.forces, axis=1).max()
    assert coordinates == "cartesian" or outcome.evaluations <= 8


@pytest.mark.parametrize(
    ("degrees", "coordinates"), [(120, "auto"), (-5, "auto"), (60, "cartesian")]
)
def test_a_dihedral_is_driven_to_its_stated_value(degrees, coordinates):
    atoms = constrained("trans-butane", FixInternals(dihedrals_deg=[[degrees, BACKBONE]]))
    driven = relax(atoms, xtb(atoms), coordinates=coordinates)
    assert_held(ended(atoms, driven), BACKBONE, degrees)
    assert coordinates == "cartesian" or driven.evaluations <= 13

    by_ase = molecule("trans-butane")
    far_side = [i for i, d in enumerate(by_ase.get_all_distances()) if d[2] < d[1]]
    by_ase.set_dihedral(*BACKBONE, degrees, indices=far_side)
    by_ase = constrained(by_ase, freeze="1,2,3,4")
    assert driven.energy == pytest.approx(relax(by_ase, xtb(by_ase)).energy, abs=2e-3)


@pytest.mark.parametrize("fixed", [[], [2], [4]])
def test_a_whole_side_turns_about_a_double_bond(fixed):
    """Swapping ethene's hydrogens gives ethene again."""
    atoms, chain = molecule("C2H4"), [2, 0, 1, 4]
    free = relax(atoms, xtb(atoms))
    swapped = value_of(atoms, chain) + 180
    atoms.constraints = [FixInternals(dihedrals_deg=[[swapped, chain]]), FixAtoms(fixed)]
    start = structure(atoms)
    (outcome,) = relax_all([start], [xtb(atoms)])
    assert_held(ended(atoms, outcome), chain, swapped)
    assert outcome.energy == pytest.approx(free.energy, abs=1e-3)
    assert np.array_equal(outcome.positions[fixed], atoms.positions[fixed])
    assert np.array_equal(start.positions, atoms.positions)
    assert np.array_equal(relax(atoms, xtb(atoms), max_steps=0).positions, atoms.positions)


def test_a_turn_stops_short_of_a_clash_and_spoils_no_other_value():
    chain, atoms = [2, 0, 1, 3], molecule("H2O2")
    target = atoms.copy()
    target.set_dihedral(*chain, 0)
    atoms.constraints = [FixInternals(dihedrals_deg=[[0, chain]])]
    crowded = atoms + Atoms("He", [target.positions[3]])
    crowded.constraints = [*atoms.constraints, FixAtoms([2, 4])]
    crowded.positions[4] += 0.6 * (target.positions[3] - target.positions[1])
    crowded.positions = rotated_to_targets(structure(crowded))
    assert 0 < abs(math.remainder(value_of(crowded, chain), 360)) < value_of(atoms, chain) - 5
    assert crowded.get_distance(3, 4) > 1.2

    atoms.info["freeze"] = "3,4"
    assert np.array_equal(rotated_to_targets(structure(atoms)), atoms.positions)


def test_a_dihedral_in_a_ring_is_driven():
    atoms = molecule("cyclobutane")
    ring, degrees = [0, 2, 1, 3], 10
    atoms.constraints = [FixInternals(dihedrals_deg=[[degrees, ring]])]
    assert np.array_equal(rotated_to_targets(structure(atoms)), atoms.positions)
    assert_held(ended(atoms, relax(atoms, xtb(atoms))), ring, degrees)


@pytest.mark.parametrize(("degrees", "remedy"), [(175, "output back in"), (180, "input again")])
def test_an_unfinished_drive_says_so(degrees, remedy):
    atoms = constrained("H2O", FixInternals(angles_deg=[[degrees, [1, 0, 2]]]))
    outcome = relax(atoms, xtb(atoms), fmax=100, max_steps=1)
    assert outcome.status is Status.UNCONVERGED and "constraint has not reached" in outcome.reason
    assert remedy in outcome.reason


def test_the_dihedrals_of_a_flat_ring_are_held():
    atoms = rattled("C6H6", by=0.03)
    atoms.positions[:6, 2] *= 1e-3
    chains = [[(first + k) % 6 for k in range(4)] for first in range(6)]
    atoms.constraints = [FixInternals(dihedrals_deg=[[None, chain] for chain in chains])]
    outcome = relax(atoms, xtb(atoms), max_steps=10)
    for chain in chains:
        assert_held(ended(atoms, outcome), chain, value_of(atoms, chain))


def test_a_value_that_the_others_did_not_hold_is_restored():
    """Flat ammonia's third angle follows from the other two only while it stays flat."""
    atoms = molecule("NH3")
    atoms.positions[:, 2] = 0.003, 0, 0, 0
    chains = [1, 0, 2], [2, 0, 3], [3, 0, 1]
    atoms.constraints = [FixInternals(angles_deg=[[110, chain] for chain in chains])]
    found = ended(atoms, relax(atoms, xtb(atoms)))
    for chain in chains:
        assert_held(found, chain, 110)


def test_redundant_constraints_and_fixed_atoms_go_together():
    lengths = FixBondLengths([[0, 1], [1, 2]], bondlengths=[1.6, 1.35])
    atoms = constrained("CH3CH2OH", lengths, FixAtoms([1]), FixCartesian([4], (0, 0, 1)))
    atoms.constraints.append(FixInternals(bonds=[[math.hypot(1.6, 1.35), [0, 2]]]))
    atoms.constraints.append(FixInternals(angles_deg=[[90, [2, 1, 0]]]))
    found = ended(atoms, relax(atoms, xtb(atoms)))
    for chain, value in ([0, 1], 1.6), ([1, 2], 1.35), ([0, 1, 2], 90):
        assert_held(found, chain, value)
    assert np.array_equal(found.positions[1], atoms.positions[1])
    assert found.positions[4, 2] == atoms.positions[4, 2]


def test_a_straight_angle_is_held_in_both_directions():
    atoms = constrained("CH3OH", FixInternals(angles_deg=[[180, [0, 1, 3]]]))
    assert_held(ended(atoms, relax(atoms, xtb(atoms))), [0, 1, 3], 180)


def test_stated_values_come_back_in_a_form_that_ase_can_use():
    straight = FixInternals(angles_deg=[[180, [1, 0, 2]]])
    start = constrained(molecule("H2O"), straight, FixBondLengths([[0, 1]], bondlengths=[1.1]))
    (found,) = autobatch.relax([start], model="gfn2-xtb", scales_with="n_atoms")
    assert_held(found, [1, 0, 2], 180)
    assert found.info["freeze"] == "2,1,3" and np.abs(found.get_forces()).max() < 0.02
    ase.io.write("found.traj", found)
    (kept,) = ase.io.read("found.traj").constraints
    assert kept.bonds == [[1.1, [0, 1]]] and len(start.constraints) == 2


@pytest.mark.parametrize("coordinates", ["auto", "cartesian"])
def test_a_distance_is_held_across_a_periodic_boundary(coordinates):
    slab = fcc111("Cu", (3, 3, 2), vacuum=6)
    for position in (0.3, 0.4), (5.5, 0.6):
        add_adsorbate(slab, "Au", 2.1, position)
    slab = constrained(slab, FixAtoms(range(9)), FixBondLengths([[18, 19]]))
    assert value_of(slab, [18, 19]) < slab.get_distance(18, 19)
    outcome = relax(slab, emt(slab), coordinates=coordinates, fmax=0.005)
    assert_held(ended(slab, outcome), [18, 19], value_of(slab, [18, 19]))
    assert np.array_equal(outcome.positions[:9], slab.positions[:9]) and outcome.cell is None
    assert outcome.energy == pytest.approx(energy_by_ase(slab, EMT()), abs=1e-3)


def triangle(a, b, c):
    return FixInternals(bonds=[[a, [0, 1]], [b, [0, 2]], [c, [1, 2]]])


@pytest.mark.parametrize(
    ("name", "constraints", "key", "complaint"),
    [
        ("H2O", [], 4, "freeze key names atom 4, but it has only 3"),
        ("H2O", [], np.array([0, 1]), "counted from 1"),
        ("H2O", [], "1,1", "different atoms"),
        ("C2H6", [], "1,2 3,4", "by semicolons"),
        ("H2O", [], True, "one to four"),
        ("C2H6", [], np.arange(1, 7), "one to four"),
        ("C2H2", [], "3,2,1,4", "three of its atoms are in line"),
        ("H2O", [Hookean(0, 1, k=5.0, rt=1.0)], "", "Hookean is not supported"),
        ("H2O", [FixBondLengths([[0, 3]])], "", "does not exist"),
        ("H2O", [FixInternals(bonds=[[1.0, [0, 1, 2]]])], "", "not in the form"),
        ("H2O", [FixInternals(bonds=[[0.1, [0, 1]]])], "", "cannot be held at 0.1 Å"),
        ("H2O", [FixInternals(angles_deg=[[200, [1, 0, 2]]])], "", "cannot be held at 200°"),
        ("CO2", [FixInternals(angles_deg=[[120, [1, 0, 2]]])], "", "starts straight"),
        ("H2O", [FixInternals(bondcombos=[[0, [[0, 1, 1], [0, 2, -1]]]])], "", "bondcombos"),
        ("H2O", [FixInternals(bonds=[[1.0, [0, 1]], [1.1, [1, 0]]])], "", "two different values"),
        ("H2O", [FixInternals(bonds=[[1.2, [0, 1]]])], "1;2", "no geometry"),
        ("H2O", [triangle(1.0, 1.0, 2.1)], "", "no geometry"),
        ("H2O", [triangle(None, None, 1.7)], "2,1,3", "no geometry"),
    ],
)
def test_what_cannot_be_held_is_rejected(name, constraints, key, complaint):
    found = from_atoms(0, constrained(molecule(name), *constraints, freeze=key))
    assert complaint in constrain(found, Settings())
    assert len(found.constraints) == len(constraints) and not found.fixed_internals


def test_a_possible_triangle_is_accepted():
    assert (
        len(structure(constrained(molecule("H2O"), triangle(1.0, 1.0, 1.9))).fixed_internals) == 3
    )


@pytest.mark.parametrize(
    ("names", "free"), [("heavy", "HHHHHH"), ("o, H", "CC"), (["C", "S"], "OHHHHHH")]
)
def test_elements_are_frozen(names, free):
    atoms = molecule("CH3CH2OH")
    found = from_atoms(0, atoms)
    assert constrain(found, Settings.of({"freeze_element": names})) is None
    assert "".join(atoms[~found.fixed.any(axis=1)].symbols) == free


def test_every_spelling_of_the_settings_is_the_same_job():
    Path("held.toml").write_text('freeze = [[1, 2], 5]\nfreeze-element = "O,C"\n')
    spellings = [
        Settings.layered("held.toml", {}),
        Settings.of({"freeze": ["5", "1,2"], "freeze_element": ["C", "o"]}),
        Settings.of({"freeze": "1 2; 5", "freeze_element": "C O", "relax_cell": False}),
    ]
    (job,) = {str(Provenance.of("x", "m", settings)) for settings in spellings}
    assert job.endswith(";coordinates:auto;freeze:1,2+5;freeze_element:C+O;revision:2")
    assert Settings.of({"freeze": [], "relax_cell": False, "pressure": 0}) == Settings()


@pytest.mark.parametrize(
    "values",
    [{"freeze": v} for v in ("0", "1,2,3,4,5", "1-4", [1, 2], 1.5)] + [{"freeze_element": "Xx"}],
)
def test_bad_settings_are_refused(values):
    with pytest.raises(SettingsError, match="--freeze"):
        Settings.of(values)


def test_a_scan_is_one_file_and_one_run(relax):
    frames = [constrained("H2O2", freeze=key) for key in ("3,1,2,4", "3,1,2,4", "1,2;3", "9")]
    frames[1].set_dihedral(2, 0, 1, 3, 30)
    ase.io.write("scan.xyz", frames)
    done = relax("run", "scan.xyz", *XTB, "--report", "report.json", "--freeze", "1,3")
    assert done.returncode == 3
    assert json.loads(Path("report.json").read_text())["settings"]["freeze"] == [[1, 3]]
    *found, rejected = ase.io.read("scan.relaxed.xyz", ":")
    for start, end, chain in zip(frames, found, ([2, 0, 1, 3], [2, 0, 1, 3], [0, 1]), strict=False):
        assert end.info["relax_status"] == "converged"
        assert_held(end, chain, value_of(start, chain))
        assert_held(end, [0, 2], value_of(start, [0, 2]))
    assert found[2].constraints[0].index.tolist() == [2]
    assert (rejected.info["relax_status"], rejected.info["relax_evaluations"]) == ("rejected", 0)


@pytest.mark.parametrize("suffix", ["xyz", "db"])
def test_constraints_survive_and_feeding_back_does_not_double_them(relax, suffix):
    start = constrained(molecule("CH3CN"))
    start.positions[3:] *= 1.1
    ase.io.write("0.xyz", start)
    flags = [f"--freeze={chain}" for chain in ("1,4", "4,1,5", "4,1,5,6", "1,2,3")]
    flags += ["--freeze-element", "N"]
    assert relax("run", "0.xyz", "-o", f"1.{suffix}", *XTB, *flags).returncode == 0
    assert relax("run", f"1.{suffix}", "-o", "again.db", *XTB, *flags).returncode == 0
    assert relax("run", f"1.{suffix}", "-o", "bare.db", *XTB).returncode == 0
    for name in "again.db", "bare.db":
        row = ase.db.connect(name).get(1)
        kinds = sorted(type(constraint).__name__ for constraint in row.constraints)
        assert kinds == ["FixAtoms", "FixBondLengths", "FixInternals"]
        assert (row.relax_evaluations, row.freeze) == (1, "1,2,3")
        for chain in [0, 3], [3, 0, 4], [3, 0, 4, 5]:
            assert_held(row.toatoms(), chain, value_of(start, chain))


def test_python_gives_ase_the_constraints_and_leaves_the_input_alone():
    start = rattled("CH3OH")
    options = {"model": "gfn2-xtb", "scales_with": "n_atoms", "freeze": [(1, 2), (1, 2, 4)]}
    (found,) = autobatch.relax([start], **options)
    assert not start.constraints and len(found.constraints) == 2
    assert_held(found, [0, 1, 3], value_of(start, [0, 1, 3]))
    assert np.abs(found.get_forces()).max() < 0.1 * np.abs(found.get_forces(False)).max()
