"""`relax scan`, against ASE's constrained minima and what symmetry demands."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixAtoms, FixInternals
from ase.optimize import BFGS
from chemistry import column, structure_of
from rdkit import Chem
from rdkit.Chem import AllChem
from samples import ROOT, assert_same_results
from tblite.ase import TBLite

import autobatch
from autobatch.chem.units import KCAL
from autobatch.studies.scan.restarts import Restarts

XTB = "--model", "gfn2-xtb"
MMFF = "--calculator", "mmff:Mmff", "--scales-with", "n_atoms"
NAME = r"$\frac{1}$ <script>"


def scanned(relax, molecules, *options, status=0):
    ase.io.write("in.xyz", molecules)
    done = relax("scan", "in.xyz", *XTB, *options)
    assert done.returncode == status, done.stderr
    return ase.io.read("in.scan.xyz", ":")


def built(smiles):
    structure = structure_of(smiles)
    return Atoms(structure.numbers, structure.positions)


def test_a_profile_is_ases_and_shows_everywhere(relax):
    peroxide = molecule("H2O2")
    peroxide.info["name"] = NAME
    options = "--along", "3,1,2,4", "--step", 60
    points = scanned(relax, peroxide, *options)
    assert column(points, "scan_value") == list(range(0, 360, 60))
    assert (set(column(points, "scan")), set(column(points, "flags"))) == ({"3,1,2,4"}, {None})
    assert min(column(points, "relative_energy")) == 0
    assert set(column(points, "lower_bound")) == {None}
    for point in points[1::2]:
        reference = peroxide.copy()
        reference.set_dihedral(2, 0, 1, 3, point.info["relax_scan_value"])
        reference.constraints = [FixInternals(dihedrals_deg=[[None, [2, 0, 1, 3]]])]
        reference.calc = TBLite(accuracy=0.1, verbosity=0)
        assert BFGS(reference, logfile=None).run(0.01)
        assert point.get_potential_energy() == pytest.approx(
            reference.get_potential_energy(), abs=2e-4
        )

    again = relax("scan", "in.xyz", *XTB, *options, "--plot", "p.svg", "--summary", "p.csv")
    assert "up to date" in again.stderr and "240°" in again.stdout and NAME in again.stdout
    assert NAME in list(ElementTree.parse("p.svg").getroot().itertext())
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [float(row["relax_relative_energy"]) for row in rows] == column(
        points, "relative_energy"
    )
    assert relax("report", "in.scan.xyz").returncode == 0
    page = Path("report.html").read_text()
    assert page.count("<circle") == 7 and "<script" not in page and "Population" not in page


@pytest.mark.parametrize(("name", "start"), [("p.png", b"\x89PNG"), ("p.pdf", b"%PDF")])
def test_a_figure_replaces_only_a_figure_of_a_scan(relax, name, start):
    Path(name).write_bytes(start + b" of the user's")
    ase.io.write("in.xyz", molecule("H2"))
    command = "scan", "in.xyz", *XTB, "--along", "1,2", "--from", 0.7, "--to", 0.8, "--plot"
    assert "must end in" in relax(*command, "p.jpg").stderr
    assert "--overwrite" in relax(*command, name).stderr and not Path("in.scan.xyz").exists()
    assert relax(*command, name, "--overwrite").returncode == 0
    first = Path(name).read_bytes()
    assert relax(*command, name, "--step", 0.05, "-o", "finer.xyz").returncode == 0
    assert first.startswith(start) and Path(name).read_bytes() != first


def test_an_amide_gets_the_valley_of_its_mirror_image(relax):
    """A plain relaxation at 285° ends 10 kcal/mol above that at 75°."""
    low, high = ase.io.read(ROOT / "tests/fixtures/faults/amide_75_285.traj", ":")
    ase.io.write("high.traj", high)
    options = "--along", "1,2,4,5", "--from", 285, "--to", 285, "-o", "scan.xyz"
    assert relax("scan", "high.traj", *XTB, *options).returncode == 0
    point, (image,) = ase.io.read("scan.xyz"), autobatch.relax([low], "gfn2-xtb")
    assert point.get_dihedral(0, 1, 3, 4) == pytest.approx(285, abs=0.03)
    assert point.get_potential_energy() == pytest.approx(image.get_potential_energy(), abs=0.004)


def test_a_jump_is_flagged_and_the_start_does_not_matter(relax):
    formamide, turned = built("O=CN"), built("O=CN")
    turned.rotate_dihedral(0, 1, 2, 4, 170, indices=[4, 5])
    points = scanned(relax, [formamide, turned], "--along", "1,2,3,5", "--step", 36)
    one, other = np.reshape(column(points, "relative_energy"), (2, 10))
    assert one == pytest.approx(other, abs=0.05)
    assert one[1:] == pytest.approx(one[:0:-1], abs=0.01)
    jumps = [p.info["relax_scan_value"] for p in points[:10] if "relax_flags" in p.info]
    assert jumps == [72, 108, 252, 288] and set(column(points, "flags")) == {None, "scan_jump"}
    assert set(column(points, "lower_bound")) == {True}
    shown = relax("scan", "in.xyz", *XTB, "--along", "1,2,3,5", "--step", 36).stdout
    assert f"≥{one.max():.2f}" in shown
    assert relax("report", "in.scan.xyz").returncode == 0
    assert "only a lower bound" in Path("report.html").read_text()


def test_a_grid_that_passes_over_the_top_gives_a_lower_bound(relax):
    """Ethane is eclipsed at 120°."""
    options = "--along", "3,1,2,6", "--from", 100, "--to", 150, "--step", 50
    assert column(scanned(relax, molecule("C2H6"), *options), "lower_bound") == [True, True]
    for options, kept in (("--single-point",), True), (("--release",), None):
        assert relax("run", "in.scan.xyz", *XTB, *options, "-o", f"{kept}.xyz").returncode == 0
        assert column(ase.io.read(f"{kept}.xyz", ":"), "lower_bound") == [kept, kept]


@pytest.mark.parametrize(
    ("smiles", "values"),
    [("C1CCCCC1", (0, 60)), ("C1CCCCCC1", (0, 60)), ("C1CCCCCCC1", (160, 180))],
)
def test_a_ring_gets_its_lowest_pucker(relax, smiles, values):
    """RDKit finds it among its own conformers, each held at the first value."""
    ring = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMultipleConfs(ring, 20, randomSeed=1, useExpTorsionAnglePrefs=False)
    energies = [energy for _, energy in AllChem.MMFFOptimizeMoleculeConfs(ring)]
    lowest = ring.GetConformer(int(np.argmin(energies))).GetPositions()
    start = Atoms([a.GetSymbol() for a in ring.GetAtoms()], lowest, info={"name": smiles})
    properties, held = AllChem.MMFFGetMoleculeProperties(ring), []
    for conformer in range(20):
        field = AllChem.MMFFGetMoleculeForceField(ring, properties, confId=conformer)
        field.MMFFAddTorsionConstraint(0, 1, 2, 3, False, values[0], values[0], 10)
        field.Minimize(1000)
        held.append(field.CalcEnergy())
    ase.io.write("in.xyz", start)
    options = "--along", "1,2,3,4", "--from", values[0], "--to", values[1], "--step", 20
    assert relax("scan", "in.xyz", *MMFF, *options).returncode == 0
    found = ase.io.read("in.scan.xyz", 0).get_potential_energy() / KCAL
    assert found == pytest.approx(min(held), abs=0.05)


def test_a_macrocycle_does_not_claim_its_lowest_profile(relax):
    crown = built("C1COCCOCCOCCOCCO1")
    crown.info["name"] = "C1COCCOCCOCCOCCO1"
    ase.io.write("in.xyz", crown)
    options = "--along", "2,3", "--from", 1.45, "--to", 1.45
    assert relax("scan", "in.xyz", *MMFF, *options).returncode == 3
    point = ase.io.read("in.scan.xyz")
    assert point.get_distance(1, 2) == pytest.approx(1.45, abs=1e-3)
    assert point.info["relax_status"] == "unconverged"
    assert "shape of its ring" in point.info["relax_reason"]


def test_a_breaking_bond_gets_the_valley_of_its_products_where_that_is_lower(relax):
    """With its other bond whole, cyclohexene is 10 kcal/mol higher at 2.8 Å than at 3 Å."""
    cyclohexene = ase.io.read(ROOT / "tests/fixtures/faults/cyclohexene.xyz")
    options = "--along", "4,5", "--from", 2.4, "--to", 3, "--step", 0.2
    points = scanned(relax, cyclohexene, *options)
    energies = np.array(column(points, "relative_energy"))
    assert energies - energies[-1] == pytest.approx([-3.45, 1.65, 0.49, 0], abs=0.1)
    assert ["scan_jump" in flags for flags in column(points, "flags")] == [True, True, False, False]


def test_a_point_that_a_restart_might_still_lower_is_unconverged(relax, monkeypatch):
    monkeypatch.setattr("autobatch.studies.scan.study.MAX_STARTS_PER_POINT", 0.1)
    options = "--along", "1,2,3,4", "--from", 60, "--to", 60
    (point,) = scanned(relax, built("OCCO"), *options, status=3)
    assert point.info["relax_status"] == "unconverged" and "restarts" in point.info["relax_reason"]


def test_a_hydroxyl_group_finds_its_hydrogen_bond(relax):
    away, towards = built("OCC=O"), built("OCC=O")
    away.set_dihedral(2, 1, 0, 4, 180)
    towards.set_dihedral(2, 1, 0, 4, 10)
    points = scanned(relax, [away, towards], "--along", "rotatable", "--from", 0, "--to", 0)
    one, other = (point.get_potential_energy() for point in points)
    assert one == pytest.approx(other, abs=0.002)


def test_a_ring_is_not_torn(relax):
    points = scanned(relax, built("C1CCO1"), "--along", "1,2,3,4", "--step", 30, status=3)
    reached = [point for point in points if point.calc is not None]
    assert {0, 30, 330} <= set(column(reached, "scan_value")) and len(points) == 12
    assert all(p.get_distance(k, (k + 1) % 4) < 1.8 for p in reached for k in range(4))
    assert points[6].info["relax_flags"] == "out_of_reach"
    assert "--from" in points[6].info["relax_reason"]


def test_a_stretch_keeps_what_else_is_held_and_flags_its_bond(relax):
    water = molecule("H2O")
    water.constraints = [FixAtoms([0])]
    options = "--along", "1,2", "--to", 1.6, "--step", 0.2, "--freeze", "2,1,3"
    points = scanned(relax, water, *options)
    assert [p.get_distance(0, 1) for p in points] == pytest.approx([1, 1.2, 1.4, 1.6], abs=5e-4)
    assert column(points, "flags") == [None, None, "bonds_changed", "bonds_changed"]
    for point in points:
        assert point.get_angle(1, 0, 2) == pytest.approx(water.get_angle(1, 0, 2), abs=0.03)
        assert point.positions[0] == pytest.approx(water.positions[0], abs=1e-8)


def test_a_straight_molecule_bends(relax):
    points = scanned(relax, molecule("CO2"), "--along", "2,1,3", "--to", 170)
    assert [p.get_angle(1, 0, 2) for p in points] == pytest.approx([180, 175, 170], abs=0.03)


def test_each_refusal_costs_only_its_own_profile(relax):
    molecules = [molecule("H2O"), molecule("C2H2"), molecule("H2O2")]
    options = "--along", "3,1,2,4", "--along", "rotatable", "--step", 180
    water, ethyne, *points = scanned(relax, molecules, *options, status=3)
    assert "names atom 4" in water.info["relax_reason"] and "in line" in ethyne.info["relax_reason"]
    assert column(points, "status") == ["converged"] * 2
    done = relax("scan", "in.xyz", *XTB, "--along", "rotatable", "-o", "none.xyz")
    assert done.returncode == 3 and "no rotatable bond" in done.stderr


def test_an_interrupted_scan_resumes(relax, monkeypatch):
    options = "--along", "3,1,2,4", "--step", 20, "--from", 80, "--to", 160
    whole = scanned(relax, molecule("H2O2"), *options)
    due, rounds = Restarts.due, iter(range(2))

    def breaking(self):
        if next(rounds, None) is None:
            raise SystemExit
        return due(self)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Restarts, "due", breaking)
        relax("scan", "in.xyz", *XTB, *options, "-o", "cut.xyz")
    assert "Resuming" in relax("scan", "in.xyz", *XTB, *options, "-o", "cut.xyz").stderr
    assert_same_results(ase.io.read("cut.xyz", ":"), whole)


def test_another_level_keeps_the_profile_for_as_long_as_the_values_hold(relax):
    water = molecule("H2O")
    water.info["name"] = "water"
    scanned(relax, [water, water], "--along", "2,1,3", "--from", 100, "--to", 110, "--step", 10)
    kept = {"held": (), "point": ("--single-point",), "free": ("--release",)}
    for name, options in (kept | {"moved": ("--freeze", "3,1,2=110")}).items():
        assert relax("run", "in.scan.xyz", *XTB, *options, "-o", f"{name}.xyz").returncode == 0
        kept[name] = column(ase.io.read(f"{name}.xyz", ":"), "scan_value")
    assert kept["held"] == kept["point"] == [100, 110] * 2
    assert (kept["free"], kept["moved"]) == ([None] * 4, [None, 110] * 2)
    assert relax("report", "point.xyz").returncode == 0
    page = Path("report.html").read_text()
    assert (
        page.count("<circle") == 4
        and "water, 1st structure" in page
        and "water, 2nd structure" in page
    )

    stretched = scanned(
        relax, ase.io.read("held.xyz"), "--along", "1,2", "--from", 1, "--to", 1, "--overwrite"
    )
    assert (column(stretched, "scan"), column(stretched, "previous_energy")) == (["1,2"], [None])


def test_a_bond_that_is_held_cannot_make_a_full_turn(relax):
    options = "--along", "3,1,2,6", "--freeze", "4,1,2,7"
    (ethane,) = scanned(relax, molecule("C2H6"), *options, status=3)
    assert "cannot turn" in ethane.info["relax_reason"]


def test_a_chain_that_changes_hand_at_the_mirror_plane_is_flagged(relax):
    gauche = built("FCCCF")
    gauche.set_dihedral(1, 2, 3, 4, 60, indices=[4, 9, 10])
    gauche.set_dihedral(0, 1, 2, 3, 180, indices=[3, 4, 7, 8, 9, 10])
    options = "--along", "1,2,3,4", "--from", 150, "--to", 210, "--step", 30
    points = scanned(relax, gauche, *options)
    assert "unseen ridge" in relax("scan", "in.xyz", *XTB, *options).stdout
    hands = [np.sign(180 - point.get_dihedral(1, 2, 3, 4)) for point in points]
    assert hands[0] == -hands[2] and column(points, "flags") == ["scan_jump"] * 3


def test_a_smiles_is_scanned_from_its_lowest_conformer(relax):
    """That of pentane is all anti, which RDKit relaxes here by itself."""
    pentane = Chem.AddHs(Chem.MolFromSmiles("CCCCC"))
    AllChem.EmbedMultipleConfs(pentane, 10, randomSeed=1)
    lowest = min(energy for _, energy in AllChem.MMFFOptimizeMoleculeConfs(pentane))
    options = "--along", "rotatable", "--from", 180, "--to", 180, "-o", "out.xyz"
    assert relax("scan", "CCCCC", *MMFF, *options).returncode == 0
    points = ase.io.read("out.xyz", ":")
    assert (column(points, "scan"), column(points, "group")) == (["1,2,3,4", "2,3,4,5"], [1, 2])
    energies = [point.get_potential_energy() / KCAL for point in points]
    assert energies == pytest.approx([lowest] * 2, abs=0.01)


def test_each_stereoisomer_keeps_a_profile_of_its_own(relax):
    options = "--along", "1,2", "--from", 1.4, "--to", 1.4, "-o", "out.xyz"
    done = relax("scan", "FC=CF", *MMFF, *options)
    points = ase.io.read("out.xyz", ":")
    assert column(points, "flags") == ["stereo_enumerated"] * 2
    sides = {p.info["relax_smiles"]: np.cos(np.radians(p.get_dihedral(0, 1, 2, 3))) for p in points}
    assert sides == pytest.approx({"F/C=C/F": -1, "F/C=C\\F": 1}, abs=0.05)
    assert relax("run", "out.xyz", *MMFF, "--single-point", "-o", "next.xyz").returncode == 0
    assert relax("report", "next.xyz").returncode == 0
    for shown in done.stdout, Path("report.html").read_text():
        assert all(smiles in shown for smiles in sides)


def test_atoms_count_as_written_drawn_or_mapped(relax):
    rows = ["OCF written", "[F:1][C:2]([H])([H])[O:3][H:4] mapped", "[OH:1][CH2:2]F", "O short"]
    Path("in.smi").write_text("\n".join(rows))
    Chem.MolToMolFile(Chem.MolFromSmiles("FCO"), "drawn.mol")
    options = *XTB, "--along", "2,3", "--from", 1.5, "--to", 1.5
    assert relax("scan", "in.smi", "drawn.mol", *options).returncode == 3
    written, mapped, partly, _ = Chem.SDMolSupplier("in.scan.sdf", removeHs=False)
    (drawn,) = Chem.SDMolSupplier("drawn.scan.sdf", removeHs=False)
    for point, atom, symbol in (written, 2, "F"), (mapped, 4, "O"), (drawn, 2, "O"):
        carbon, other = point.GetConformer().GetPositions()[[1, atom]]
        assert point.GetAtomWithIdx(atom).GetSymbol() == symbol
        assert np.linalg.norm(carbon - other) == pytest.approx(1.5, abs=1e-3)
    assert "one atom marked :3" in partly.GetProp("relax_reason")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--along", "1,2,3,10"], "names atom 10"),
        (["--along", "1,2,3,9", "--freeze", "1,2"], "no geometry to freeze"),
    ],
)
def test_what_a_smiles_cannot_give_is_refused_before_its_search(relax, options, cause):
    done = relax("scan", "CCO", *MMFF, *options)
    assert done.returncode == 3 and cause in done.stderr
    assert " 0 evaluations" in done.stderr


def test_the_other_rotatable_bonds_can_be_held(relax):
    start = built("FCCCF")
    start.info["name"] = "FCCCF"
    ase.io.write("in.xyz", start)
    options = "--along", "1,2,3,4", "--from", 0, "--to", 30, "--step", 30, "--freeze", "rotatable"
    assert relax("scan", "in.xyz", *MMFF, *options).returncode == 0
    found = [p.get_dihedrals([[0, 1, 2, 3], [1, 2, 3, 4]]) for p in ase.io.read("in.scan.xyz", ":")]
    expected = [[value, start.get_dihedral(1, 2, 3, 4)] for value in (0, 30)]
    assert np.cos(np.radians(np.subtract(found, expected))) == pytest.approx(1, abs=1e-6)
