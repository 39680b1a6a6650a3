"""`relax rank`: how often a conformer counts, and which molecule it is counted with."""

import csv
from itertools import product
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.constraints import FixAtoms
from chemistry import column, disguised, embedded, result, saved, structure_of, twisted
from rdkit.Chem import rdMolTransforms

from autobatch.io.atoms import from_atoms
from autobatch.reports.csv_summary import RANKED_COLUMNS

FAULTS = Path(__file__).parents[1] / "fixtures" / "faults"
RT = 0.0019872043 * 298.15
"""kcal/mol."""
CHAIN = (0, 1, 2, 3)


def rotamer(smiles, angles):
    chain = embedded(smiles)
    for k, degrees in enumerate(angles):
        chain = twisted(chain, range(k, k + 4), degrees)
    return chain


def ideal(smiles, angles):
    """With equal bonds and angles, as if its symmetry were exact."""
    chain = rotamer(smiles, angles)
    for k in range(len(angles) + 1):
        rdMolTransforms.SetAngleDeg(chain.GetConformer(), k, k + 1, k + 2, 113)
    return chain


def relaxed(relax, name, *options):
    assert (
        relax("run", FAULTS / name, "--model", "gfn2-xtb", "-o", "r.xyz", *options).returncode == 0
    )
    done = relax("rank", "r.xyz")
    return ase.io.read("ranked.xyz", ":"), done


@pytest.mark.parametrize(
    ("smiles", "torsions", "degeneracies"),
    [("CCCC", 1, [0.5, 1]), ("ClCCCl", 1, [0.5, 1]), ("CCCCC", 2, [0.5, 2, 1, 1])],
)
def test_weights_equal_a_count_of_every_rotamer(ranked, smiles, torsions, degeneracies):
    """Each gauche bond costs 0.6 kcal/mol, and two of opposite hands 2 more."""
    states = {a: 0.6 * (torsions - a.count(180)) for a in product((180, 70, -70), repeat=torsions)}
    states = {a: kcal + 2 * (sum(a) == 0) for a, kcal in states.items()}
    energies, counts = np.unique([*states.values()], return_counts=True)
    counted = counts * np.exp(-energies / RT)
    every = [result(disguised(ideal(smiles, a), 1), kcal) for a, kcal in states.items()]
    one_each = {record.outcome.energy: record for record in every}.values()
    for records in (every, one_each):
        frames = ranked(records)
        assert column(frames, "degeneracy") == degeneracies
        assert column(frames, "weight") == pytest.approx(counted / counted.sum(), 1e-5)


def test_ranking_again_changes_no_weight(ranked, relax):
    first = ranked([result(rotamer("CCCC", [a]), 0.6 * (a != 180)) for a in (180, 65, -65)])
    assert relax("rank", "ranked.xyz", "-o", "again.xyz").returncode == 0
    for key in ("weight", "degeneracy", "copies"):
        assert column(ase.io.read("again.xyz", ":"), key) == column(first, key)


@pytest.mark.parametrize("option", ["--keep-mirror-images", "--rmsd-threshold=0"])
def test_mirror_images_that_are_kept_apart_count_once_each(ranked, option):
    frames = ranked([result(rotamer("CCCC", [a])) for a in (180, 65, -65)], option)
    assert column(frames, "weight") == pytest.approx([1 / 3] * 3)


def test_a_chiral_molecule_has_no_mirror_image_among_its_conformers(ranked):
    frames = ranked([result(s) for s in ("C[C@H](O)CC", "C", "CC", "c1ccccc1", "[2H]C", "[Ar]")])
    assert column(frames, "degeneracy") == pytest.approx([1, 1 / 12, 1 / 6, 1 / 12, 1 / 3, 1])


def test_butane_has_the_populations_of_its_own_energies(relax):
    frames, done = relaxed(relax, "butane.sdf")
    assert column(frames, "weight") == pytest.approx([0.58, 0.42], abs=0.01)
    rows = [line.split()[:5] for line in done.stdout.splitlines()]
    gap, weight = frames[1].info["relax_relative_energy"], frames[1].info["relax_weight"]
    assert ["1", "2", f"{gap:.2f}", "1", f"{weight:.1%}"] in rows


def test_a_long_list_of_conformers_is_left_to_the_files(ranked):
    ranked([result("O", kcal) for kcal in range(31)])
    assert "Population" not in ranked.done.stdout


@pytest.mark.parametrize(
    ("name", "count"),
    [("isotopologues.sdf", 4), ("atropisomers.sdf", 2), ("platinum_isomers.xyz", 2)],
)
def test_isomers_are_not_conformers(relax, name, count):
    frames, done = relaxed(relax, name, "--single-point")
    assert column(frames, "group") == list(range(1, count + 1))
    assert ("Groups with one SMILES" in done.stdout) == (count == 2)


def test_the_isotopes_of_a_crystal_separate_it_too(ranked):
    natural, enriched = bulk("Si"), bulk("Si")
    enriched.set_masses([29.974, 29.974])
    frames = ranked([result(from_atoms(0, each)) for each in (natural, enriched)])
    assert column(frames, "group") == [1, 2]


def test_a_lone_label_on_a_methyl_group_has_rotamers(ranked):
    records = [result(rotamer("[2H]CCCl", [degrees])) for degrees in (180, 60, -60)]
    assert column(ranked(records), "weight") == pytest.approx([1 / 3, 2 / 3])


def test_a_biaryl_that_turns_is_one_molecule_and_a_doubtful_one_is_named(ranked):
    for smiles, doubtful in (("Cc1ccccc1-c1cccc(Cl)c1", False), ("Cc1ccccc1-c1ccccc1C", True)):
        frames = ranked([result(twisted(embedded(smiles), (1, 6, 7, 8), a)) for a in (70, -70)])
        assert column(frames, "copies") == [2]
        assert ("group 1 may hold stereoisomers" in ranked.done.stderr) == doubtful


def test_harmless_flags_leave_nothing_out(ranked):
    flags = ("converted_units", "spin_assumed", "curvature_unknown", "cell_fixed")
    assert len(ranked([result("O", flags=flags)])) == 1 and "left out" not in ranked.done.stderr


def test_the_points_of_a_scan_are_kept_and_not_weighed(ranked, relax):
    points = [result(rotamer("CCCC", [a]), 1, freeze="1,2,3,4") for a in (60, 61, -60, 180, -180)]
    free = [result(rotamer("CCCC", [180]), 1), result(rotamer("CCCC", [65]), 1)]
    frames = ranked([*points, *free], "--summary", "r.csv")
    assert column(frames, "copies") == [1, 1, 1, 2, 1, 1]
    assert column(frames, "weight") == [*[None] * 4, pytest.approx(1 / 3), pytest.approx(2 / 3)]
    assert "5 relaxed under constraints" in ranked.done.stderr
    assert "4 get no weight" in ranked.done.stderr
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [row["relax_degeneracy"] for row in rows] == [*[""] * 4, "0.5", "1.0"]
    assert relax("report", "ranked.xyz").returncode == 0
    assert Path("report.html").read_text().count("kcal/mol, no weight") == 4


def test_results_under_one_constraint_are_weighed(ranked):
    records = [result(rotamer("CCCC", [a]), freeze="2,3") for a in (180, 65, -65)]
    assert column(ranked(records), "weight") == pytest.approx([1 / 3, 2 / 3])
    slab = fcc111("Pt", (2, 2, 2), vacuum=6)
    sites = [slab + Atoms("H", [slab.positions[-1] + (x, 0, 1.6)]) for x in (0, 1.4)]
    for each in sites:
        each.constraints = FixAtoms(range(4))
    assert column(ranked([result(from_atoms(0, each)) for each in sites]), "weight") == [0.5, 0.5]


def test_a_slightly_imaginary_frequency_is_named(ranked):
    records = [result(rotamer("CCCC", [a]), kcal) for kcal, a in enumerate((180, 65))]
    for record, frequency in zip(records, (15.8, -16.2), strict=True):
        record.outcome.keys["relax_lowest_frequency"] = frequency
    ranked(records)
    assert "rank 2 of group 1: the lowest frequency is slightly imaginary" in ranked.done.stderr


def test_two_stops_in_one_well_are_named_and_two_wells_are_not(ranked):
    for degrees, named in ((100, True), (180, False)):
        frames = ranked([result(rotamer("CCCCl", [65])), result(rotamer("CCCCl", [degrees]), 0.1)])
        assert len(frames) == 2 and ("ranks 1 and 2 of group 1" in ranked.done.stderr) == named


def test_butyrate_merges_or_is_warned_of(relax):
    starts = (FAULTS / "butyrate.sdf").read_text().split("$$$$\n")
    Path("two.sdf").write_text("$$$$\n".join([starts[0], starts[10], ""]))
    frames, done = relaxed(
        relax, Path("two.sdf").absolute(), "--solvent", "water", "--ensure-minimum"
    )
    assert len(frames) == 1 or "--config tight" in done.stderr


def test_a_summary_from_before_the_degeneracy_is_still_ours(relax):
    saved("r.xyz", [result(structure_of("O"))])
    Path("old.csv").write_text(
        ",".join(RANKED_COLUMNS[: RANKED_COLUMNS.index("relax_degeneracy")]) + "\n"
    )
    assert relax("rank", "r.xyz", "--summary", "old.csv").returncode == 0
