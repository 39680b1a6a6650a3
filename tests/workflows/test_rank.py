"""`relax rank`: groups, duplicates, order and weights."""

import csv
import re
from itertools import product
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from chemistry import JOB, column, disguised, embedded, result, saved, structure_of, twisted
from rdkit import Chem
from rdkit.Chem import rdMolAlign
from relax_cli.views import terminal
from rich.console import ConsoleDimensions
from scipy.spatial.transform import Rotation

from autobatch.core.results import Outcome, Record, Status
from autobatch.ensemble import duplicates, ranking
from autobatch.ensemble.duplicates import Superposition
from autobatch.io.atoms import from_atoms
from autobatch.io.inputs import Input

CHAIN = (0, 1, 2, 3)


def butane(degrees, kcal, **more):
    return result(twisted(embedded("CCCC"), CHAIN, degrees), kcal, **more)


def test_mixed_molecules_are_grouped_sorted_and_weighed(ranked):
    anti = butane(180, 0.0, name="anti")
    copy = result(disguised(anti.structure, 1, noise=0.01), 0.01, name="copy")
    frames = ranked([butane(65, 0.9, name="gauche"), result("CC(C)C", -2, name="iso"), copy, anti])
    assert [frame.info["name"] for frame in frames] == ["anti", "gauche", "iso"]
    assert column(frames, "group") == [1, 1, 2] and column(frames, "rank") == [1, 2, 1]
    assert column(frames, "copies") == [2, 1, 1] and column(frames, "index") == [3, 0, 1]
    assert column(frames, "smiles") == ["CCCC", "CCCC", "CC(C)C"]
    assert column(frames, "relative_energy") == pytest.approx([0, 0.9, 0], abs=1e-5)
    ratio = 2 * np.exp(-0.9 / (0.0019872043 * 298.15))
    assert column(frames, "weight") == pytest.approx(
        [1 / (1 + ratio), ratio / (1 + ratio), 1], 1e-5
    )
    assert frames[0].get_potential_energy() == anti.outcome.energy
    np.testing.assert_allclose(frames[0].positions, anti.positions, atol=1e-7)
    assert "4 structures in 2 groups: 1 duplicate, 3 distinct, 3 kept" in ranked.done.stdout
    assert ["1", "C4H10", "3", "2", "0.90", "anti", "CCCC"] in map(
        str.split, ranked.done.stdout.splitlines()
    )


def test_window_and_top_cut_the_list_but_not_the_weights(ranked):
    records = [butane(180 - 40 * k, k) for k in range(4)]
    whole = column(ranked(records, "--temperature", 1000), "weight")
    assert whole[1] / whole[0] == pytest.approx(2 * np.exp(-1 / 1.9872043), 1e-5)
    assert column(ranked(records, "--temperature", 1000, "--window", 2.5), "weight") == whole[:3]
    assert len(ranked(records, "--window", 2.5, "--top", 2)) == 2
    assert len(ranked(records, "--window", 0)) == 1


def test_a_duplicate_is_close_in_both_energy_and_shape(ranked):
    assert len(ranked([butane(180, 0), butane(180, 0.049)])) == 1
    assert len(ranked([butane(180, 0), butane(180, 0.051)])) == 2
    assert len(ranked([butane(180, 0), butane(180, 0.2)], "--energy-threshold", 0.3)) == 1
    assert len(ranked([butane(180, 0), butane(65, 0)])) == 2
    assert len(ranked([butane(180, 0), butane(65, 0)], "--rmsd-threshold", 1)) == 1
    assert len(ranked([butane(180, 0), butane(180, 0)], "--rmsd-threshold", 0)) == 2


@pytest.mark.parametrize(
    "smiles", ["CC(C)Cc1ccc(cc1)[C@H](C)C(=O)[O-]", "FC(F)(F)C(C(F)(F)F)(C(F)(F)F)CCC(C)(C)C"]
)
def test_the_threshold_lies_where_rdkit_puts_it(ranked, smiles):
    """The second has 7,776 automorphisms, so its atoms are matched by position."""
    original = embedded(smiles)
    for seed in range(3):
        moved, rng = Chem.Mol(original), np.random.default_rng(seed)
        positions = moved.GetConformer().GetPositions()
        moved.GetConformer().SetPositions(positions + rng.uniform(-0.05, 0.05, positions.shape))
        rmsd = rdMolAlign.GetBestRMS(Chem.RemoveHs(moved), Chem.RemoveHs(original))
        pair = [result(original), result(disguised(moved, seed))]
        assert [len(ranked(pair, "--rmsd-threshold", rmsd * f)) for f in (0.99, 1.01)] == [2, 1]


@pytest.mark.parametrize("atoms_at_once", [1, 300, 10**6])
def test_copies_are_those_of_rdkits_pairs_however_many_pass_together(
    ranked, monkeypatch, atoms_at_once
):
    """Each is near its neighbours alone, so it matters that a copy has no copies of its own."""
    monkeypatch.setattr(ranking, "ATOMS_AT_ONCE", atoms_at_once)
    monkeypatch.setattr(duplicates, "ATOMS_AT_ONCE", atoms_at_once)
    rng, records, expected = np.random.default_rng(0), [], set()
    for smiles in ("CCCCl", "CCCc1ccccc1", "CCCC(C)(C)C"):
        distinct = []
        for kcal in np.sort(rng.uniform(0, 0.12, 25)):
            turned = twisted(embedded(smiles), CHAIN, rng.uniform(60, 180))
            heavy, name = Chem.RemoveHs(turned), f"c{len(records)}"
            lower = (other for energy, other in distinct if kcal - energy <= 0.05)
            if all(rdMolAlign.GetBestRMS(heavy, other) >= 0.125 for other in lower):
                distinct.append((kcal, heavy))
                expected.add(name)
            moved = disguised(turned, len(records)) if rng.random() < 0.3 else turned
            records.append(result(moved, kcal, name=name))
    frames = ranked([records[k] for k in rng.permutation(75)], "--keep-mirror-images")
    assert {frame.info["name"] for frame in frames} == expected and 10 < len(expected) < 50
    assert sum(column(frames, "copies")) == 75


def test_a_copy_of_two_distinct_conformers_goes_to_the_nearer(ranked):
    frames = ranked([butane(60, 0), butane(90, 0.01), butane(78, 0.02)])
    assert column(frames, "copies") == [1, 2]
    assert len(ranked([butane(60, 0), butane(78, 0.02)])) == 1


def test_a_threshold_of_zero_keeps_identical_structures_whatever_the_rounding(ranked):
    records = [result(smiles) for smiles in ("CC", "C#N", "O=C=O", "ClCCCl", "CO") * 2]
    assert len(ranked(records, "--rmsd-threshold", 0)) == 10


def test_methyl_turns_and_ring_flips_make_no_new_conformer(ranked):
    ethylbenzene = twisted(embedded("CCc1ccccc1"), CHAIN, 90)
    turns = [twisted(ethylbenzene, (2, 1, 0, 8), degrees) for degrees in (0, 60, 180)]
    flipped = twisted(ethylbenzene, CHAIN, -90)
    records = [result(disguised(each, k)) for k, each in enumerate([*turns, flipped])]
    assert column(ranked(records, "--keep-mirror-images"), "copies") == [4]


@pytest.mark.parametrize("head", ["O", "N"])
@pytest.mark.parametrize("bystanders", [0, 150])
def test_hydroxyl_and_amine_rotamers_stay_however_large_the_structure(ranked, head, bystanders):
    argon = Atoms("Ar150", 4.0 * np.mgrid[2:7, :5, :6].T.reshape(-1, 3))[:bystanders]
    rotamers = [twisted(embedded(head + "CC"), (2, 1, 0, 3), degrees) for degrees in (180, 120)]
    images = [Atoms(s.numbers, s.positions) + argon for s in map(structure_of, rotamers)]
    assert (
        len(ranked([result(from_atoms(0, each)) for each in images], "--keep-mirror-images")) == 2
    )


def test_mirror_images_merge_unless_asked_or_enantiomers(ranked):
    gauche = butane(65, 0).structure
    pair = [result(gauche), result(disguised(gauche, 1, mirror=True))]
    assert column(ranked(pair), "copies") == [2]
    assert column(ranked(pair, "--keep-mirror-images"), "copies") == [1, 1]
    alanine = structure_of("C[C@H](N)C(=O)O")
    pair = [result(alanine, id=1), result(disguised(alanine, 1, mirror=True), id=1)]
    assert column(ranked(pair), "group") == [1, 2]
    assert column(ranked(pair, "--group-by", "id"), "group") == [1, 1]


def test_a_water_cluster_is_known_again_among_its_millions_of_labellings(
    ranked, relax, monkeypatch
):
    def cluster(seed):
        waters = Atoms()
        for k, site in enumerate(product((0, 3.2), repeat=3)):
            water = molecule("H2O")
            water.positions = Rotation.random(rng=8 * seed + k).apply(water.positions) + site
            waters += water
        return from_atoms(0, waters)

    with monkeypatch.context() as patch:
        patch.setattr(duplicates, "MAX_COMPARED_PAIRS", 2)
        saved("many.xyz", [result(cluster(k)) for k in range(20)])
        refused = relax("rank", "many.xyz", "-o", "none.xyz")
    assert refused.returncode == 2 and "--energy-threshold" in refused.stderr
    copies = [disguised(cluster(k % 3), k, noise=0.03, mirror=k > 5) for k in range(9)]
    assert column(ranked(map(result, copies)), "copies") == [3, 3, 3]
    assert len(ranked(map(result, copies), "--keep-mirror-images")) == 6


def test_a_large_group_is_not_compared_pair_by_pair(ranked, monkeypatch):
    superposed, original = [], Superposition.alike

    def counted(self, shape, others, threshold):
        superposed.append(len(others))
        return original(self, shape, others, threshold)

    monkeypatch.setattr(Superposition, "alike", counted)
    chain, records = embedded("FCCCCCCCl"), []
    for angles in product((65, 180, -65), repeat=5):
        for k, degrees in enumerate(angles):
            chain = twisted(chain, range(k, k + 4), degrees)
        if Chem.Get3DDistanceMatrix(chain, force=True)[np.triu_indices(20, 1)].min() > 1.05:
            records += [result(chain), result(disguised(chain, len(records), noise=0.01))]
    frames = ranked(records, "--keep-mirror-images")
    assert len(records) > 200 and set(column(frames, "copies")) == {2}
    assert sum(superposed) < 0.05 * len(records) ** 2 / 2


@pytest.mark.parametrize(
    "other",
    [
        JOB.replace("gfn2-xtb", "7net-0"),
        JOB.replace("gfn2-xtb", "gfn2-xtb+d3"),
        JOB.replace("gfn2-xtb", "gfn2-xtb+alpb-water"),
        JOB + ";weights:12ab",
        JOB + ";module:12ab",
    ],
)
def test_different_models_are_ranked_apart(ranked, other):
    records = [butane(180, 0, id=1), butane(180, 0, job=other, id=1)]
    for options in ((), ("--group-by", "id")):
        frames = ranked(records, *options)
        assert column(frames, "group") == [1, 2] and column(frames, "job") == [JOB, other]
        assert "2 models are ranked apart" in ranked.done.stderr


def test_jobs_of_one_model_are_ranked_together_across_files_and_formats(relax):
    saved("a.db", [butane(65, 1, name="=1+1")])
    saved("b.xyz", [butane(180, 0, job=JOB.replace("input:0", "input:1") + ";max_steps:9")] * 2)
    assert relax("rank", "a.db", "b.xyz", "-o", "r.db", "--summary", "r.csv").returncode == 0
    assert relax("rank", "r.db", "a.db").returncode == 0
    assert column(ase.io.read("ranked.xyz", ":"), "copies") == [2, 2]
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [(row["relax_rank"], row["relax_copies"], row["file"], row["name"]) for row in rows] == [
        ("1", "2", "b.xyz", ""),
        ("2", "1", "a.db", "'=1+1"),
    ]


def test_a_key_joins_isomers_but_never_formulas(ranked):
    records = [result(s, k, site="A") for k, s in enumerate(["CCO", "COC", "CCCO"])]
    frames = ranked([*records, result("CCO")], "--group-by", "site")
    assert column(frames, "group") == [1, 1, 2]
    assert "such as 'A', cover several formulas" in ranked.done.stderr
    assert "left out 1 without the key 'site'" in ranked.done.stderr


def test_flagged_and_unfinished_structures_are_left_out_and_counted(ranked):
    unconverged = butane(100, -9)
    unconverged.outcome.status = Status.UNCONVERGED
    rejected = Record(structure_of("O"), Outcome(Status.REJECTED, "no"))
    flagged = [butane(65, -1, flags=("saddle",)), butane(0, -2, flags=("saddle", "separated"))]
    records = [butane(180, 0), unconverged, rejected, *flagged]
    assert column(ranked(records), "index") == [0]
    assert "left out 1 unconverged" in ranked.done.stderr
    assert "left out 1 rejected" in ranked.done.stderr
    assert "left out 1 flagged, which --keep saddle would rank" in ranked.done.stderr
    assert "left out 1 flagged, which --keep saddle,separated would rank" in ranked.done.stderr
    assert column(ranked(records, "--keep", "saddle,sadle"), "index") == [3, 0]
    assert "--keep sadle changed nothing" in ranked.done.stderr
    assert column(ranked(records, "--keep", "all"), "flags") == ["saddle,separated", "saddle", None]


def test_when_a_flag_leaves_nothing_the_remedy_is_named(relax):
    done = relax("rank", saved("r.xyz", [result("CC(=O)[O-]", flags=("charge_ignored",))]))
    assert done.returncode == 2 and "--keep charge_ignored" in done.stderr
    assert [path.name for path in Path().iterdir()] == ["r.xyz"]


def test_crystals_are_ranked_by_formula(ranked):
    crystal, strained = bulk("Cu", cubic=True), bulk("Cu", cubic=True, a=3.9)
    shifted, defective = crystal.copy(), crystal.copy()
    shifted.translate([2.5, 0, 0])
    shifted.wrap()
    defective.positions[1, 0] += 0.6
    images = [crystal, shifted, strained, defective, crystal.repeat((2, 1, 1))]
    frames = ranked([result(from_atoms(0, atoms)) for atoms in images])
    assert column(frames, "group") == [1, 1, 1, 2] and column(frames, "copies") == [2, 1, 1, 1]
    assert "5 periodic" in ranked.done.stderr and all(frame.pbc.all() for frame in frames)


def test_crystals_under_pressure_are_ranked_by_enthalpy(ranked):
    loose, dense = (from_atoms(0, bulk("Cu", "sc", a=a)) for a in (3.0, 2.0))
    job = JOB + ";pressure:10.0"
    frames = ranked([result(loose, 0, job), result(dense, 5, job), result(dense, 5)])
    assert column(frames, "index") == [1, 0, 2] and column(frames, "group") == [1, 1, 2]
    work = 10e9 * 19e-30 * 6.02214e23 / 4184
    assert column(frames, "relative_energy")[1] == pytest.approx(work - 5, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("r.xyz -o taken.xyz", "--overwrite"),
        ("r.xyz --summary taken.xyz", "--overwrite"),
        ("r.xyz -o r.xyz --overwrite", "also uses this file"),
        ("r.xyz --summary ranked.xyz", "also uses this file"),
        ("r.xyz -o out.txt", "must end in"),
        ("r.xyz ./r.xyz", "given twice"),
        ("r.xyz missing.xyz", "missing.xyz"),
        ("taken.xyz", "not a result of relax"),
        ("r.xyz --group-by nothing", "without the key 'nothing'"),
        ("r.xyz --top 0", "--top must be"),
        ("r.xyz --temperature -3", "--temperature must be"),
        ("r.xyz --window nan", "--window must be"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_written(relax, arguments, complaint):
    saved("r.xyz", [result("O")])
    Path("taken.xyz").write_text("1\n\nH 0 0 0\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = relax("rank", *arguments.split())
    assert done.returncode == 2 and complaint in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_few_duplicates_that_crest_left_are_found(ranked, shared_data):
    ensemble = Input(shared_data / "crest" / "FGG55.crest_conformers.xyz")
    records = [result(each, float(each.info["comment"]) * 627.5095) for each in ensemble]
    frames = ranked(records)
    copies = dict(zip(column(frames, "index"), column(frames, "copies"), strict=True))
    assert copies[91] == 2 and 92 not in copies
    assert set(column(frames, "group")) == {1} and len(frames) >= 0.95 * len(records)


def test_the_documented_walk_through(relax, monkeypatch):
    root = Path(__file__).parents[2]
    text = (root / "docs" / "ranking.md").read_text()
    commands, shown = (re.search(rf"```{kind}\n(.*?)```", text, re.S)[1] for kind in ("sh", "text"))
    Path("examples").symlink_to(root / "examples")
    monkeypatch.setattr(type(terminal.stdout), "size", ConsoleDimensions(80, 25))
    done = [relax(*command.split()[1:]) for command in commands.splitlines()]
    assert [each.returncode for each in done] == [0, 0, 0]
    for ours, theirs in zip(done[1].stdout.split(), shown.split(), strict=True):
        percent = theirs.endswith("%")
        assert ours == theirs or float(ours.rstrip("%")) == pytest.approx(
            float(theirs.rstrip("%")), abs=0.3 if percent else 0.03
        )
    assert len(Path("ranked.csv").read_text().splitlines()) == 1 + 5
    page = Path("report.html").read_text()
    assert page.count("<article>") == 4 and 'id="passes"' in page and "another job" not in page


def test_the_proton_of_a_phosphate_makes_no_second_group(ranked):
    one = result(embedded("COP(=O)(O)OCC"), 0.0)
    mirrored = result(disguised(one.structure, 1, mirror=True), 1.0)
    assert column(ranked([one, mirrored]), "group") == [1, 1]


def test_constrained_results_are_counted_and_any_key_can_group(ranked):
    top = butane(0, 5.0, freeze="1,2,3,4")
    frames = ranked([butane(180, 0.0), top], "--group-by", "relax_index")
    assert column(frames, "group") == [1, 2]
    assert "1 relaxed under constraints" in ranked.done.stderr


@pytest.mark.parametrize("source", ["r.xyz", "r.sdf"])
def test_each_conformer_of_an_sdf_has_a_title_of_its_own(source, relax):
    records = [butane(65, 1.0, name="butane", pKa=50), butane(180, 0.0, name="butane")]
    saved(source, [*records, result("O"), result("N", name="n" * 300)])
    expected = ["butane_g1_r1", "butane_g1_r2", "H2O_g2_r1", "n" * 74 + "_g3_r1"]
    for output in ("once.sdf", "twice.sdf"):
        assert relax("rank", source, "-o", output, "--summary", "s.csv").returncode == 0
        molecules, source = list(Chem.SDMolSupplier(output)), output
        assert [each.GetProp("_Name") for each in molecules] == expected
        assert [each.HasProp("name") for each in molecules] == [True, True, False, True]
        rows = list(csv.DictReader(Path("s.csv").read_text().splitlines()))
        assert [row["pKa"] for row in rows] == ["", "50", "", ""] and "_r1" not in str(rows)
