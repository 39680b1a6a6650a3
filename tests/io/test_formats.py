"""The files that chemists have: other programs' XYZ, SDF, ASE's formats, and damaged ones."""

import csv
import gzip
import random
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.constraints import FixAtoms
from ase.formula import Formula
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import AllChem
from round_trips import JOB, WATER, evaluated, read, through_journal, varied
from samples import ROOT, conformers, copper, structures

from autobatch.core.errors import InputError, RelaxError
from autobatch.core.results import Outcome, Record, Status
from autobatch.io.files import text
from autobatch.io.inputs import Input
from autobatch.io.outputs import read_results, read_totals, write_output

SUFFIXES = ["xyz", "sdf", "db", "json", "traj", "aselmdb", "pdb", "xyz.gz"]
GOOD = f"3\nfine\n{WATER}"


def found_in(name, select=None):
    return list(Input(Path(name), select))


@pytest.mark.parametrize(
    "name", ["xtbopt.log", "no suffix", "a@2 [b]'%41?#.xyz", "mysql.xyz", "wrong.sdf", "wrong.db"]
)
def test_xyz_is_known_by_its_content(name):
    Path(name).write_text(GOOD * 2)
    assert [s.numbers.tolist() for s in found_in(name)] == [[8, 1, 1]] * 2
    Path(name).write_text(GOOD.replace("O", "O(1)").replace("0.1", "x"))
    with pytest.raises(InputError, match=None if "wrong" in name else ":3: 'x' is not a number"):
        found_in(name)


@pytest.mark.parametrize(
    "line", ["{s} {z}.0 {x}", "{s} 0 {x}", "{n} {z} {x}", "{s} {x[0]} 1 {x[1]} 1 {x[2]} 1"]
)
def test_numbers_among_the_coordinates_are_not_taken_for_them(line):
    class Place(tuple):
        def __format__(self, _):
            return " ".join(map(str, self))

    atoms = [
        line.format(s=a.symbol, z=a.number, n=a.index + 1, x=Place(a.position.tolist()))
        for a in molecule("H2O")
    ]
    with pytest.raises(InputError, match="stands among element, x, y and z"):
        read("3\n\n" + "\n".join(atoms))


def test_lammps_types_are_not_taken_for_elements():
    with pytest.raises(InputError, match="atom types"):
        read("2\nAtoms. Timestep: 0\n1 0 0 0\n2 0 0 1\n")


def test_qm9s_trailer_and_orcas_separator():
    trailer = "1671.4\t3803.6\t3907.7\nO\tO\t\nInChI=1S/H2O/h1H2\tInChI=1S/H2O/h1H2\n"
    first, second, third = read(f"3\ngdb 3\t799.6\n{WATER}{trailer}" * 2 + ">\n" + GOOD)
    assert first.info["qm9_smiles"] == second.info["qm9_smiles"] == "O O"
    assert (third.index, third.info) == (2, {"comment": "fine"})


def test_a_stated_unit_is_converted_once():
    (structure,) = read("2\nStep: 1 positions{atomic_unit} cell{atomic_unit}\nH 0 0 0\nH 0 0 1.4\n")
    assert structure.flags == ("converted_units",)
    (again,) = through_journal([Record(structure, Outcome(Status.REJECTED, "no"))], "out.xyz")
    assert again.positions[1, 2] == pytest.approx(0.74085, abs=1e-5)


DAMAGED = {
    "line 9 of its input is damaged ('0,76' is not a number)": GOOD.replace(" 0.76", " 0,76"),
    "line 8 of its input is damaged ('Qq' is not an element)": GOOD.replace("O", "Qq"),
    "line 10 of its input is damaged (expected an element": GOOD.replace("-0.76 -0.5", ""),
    "line 7 of its input is damaged (Properties": GOOD.replace("fine", "Properties=pos"),
}


@pytest.mark.parametrize(("reason", "frame"), DAMAGED.items())
def test_a_damaged_frame_is_rejected_where_the_next_is_certain(reason, frame):
    found = read(GOOD + frame + GOOD)
    assert [(s.index, len(s)) for s in found] == [(0, 3), (1, 0), (2, 3)]
    assert found[1].rejection.startswith(reason)
    assert [len(s) for s in read(frame + GOOD + frame)] == [0, 3, 0]


@pytest.mark.parametrize(
    ("frame", "line"),
    [
        (f"8\n\n{WATER}", 11),  # swallows the next frame exactly
        (f"2\n\n{WATER}", 10),
        (f"3\n{WATER}", 10),
        (GOOD.replace("H 0 0.76", "\nH 0 0.76"), 9),
        (GOOD.removeprefix("3\n"), 6),
    ],
)
def test_where_the_next_frame_is_in_doubt_reading_stops(frame, line):
    with pytest.raises(InputError, match=f"in.xyz:{line}: "):
        read(GOOD + frame + GOOD + GOOD)


def test_a_line_or_a_count_beyond_the_limit_is_refused_in_little_memory(monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 100_000)
    bombs = {"longer than the limit": b"3\n" + b"x" * 2**25, "beyond": b"2000000\n" + b"\n" * 2**25}
    for message, content in bombs.items():
        packed = gzip.compress(content, 1)
        tracemalloc.start()
        with pytest.raises(InputError, match=message):
            read(packed)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**23


def mutations(original, count, seed):
    chance = random.Random(seed)
    scraps = [bytes([byte]) for byte in b"\n\r\t \"'=\\-.:e019{[\x00\xff"]
    scraps += [b"nan", b"1e999", b"9" * 30, b"_JSON ", b"\xc2\xb2", b"pbc=", b"charge=", b"$$$$\n"]
    for _ in range(count):
        content = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            start = chance.randrange(len(content) + 1)
            end = start + chance.choice([0, 1, 1, 2, 30])
            content[start:end] = chance.choice([b"", *scraps])
        yield bytes(content)


@pytest.mark.parametrize("suffix", ["xyz", "sdf"])
def test_whatever_the_bytes_only_an_input_error_is_raised(suffix, count=400):
    write_output(Path(f"seed.{suffix}"), map(evaluated, structures(varied()[:2])), JOB, {})
    ends = Counter()
    for content in mutations(Path(f"seed.{suffix}").read_bytes(), count, seed=1):
        Path(f"in.{suffix}").write_bytes(content)
        try:
            ends["rejected" if any(s.rejection for s in found_in(f"in.{suffix}")) else "read"] += 1
        except InputError:
            ends["refused"] += 1
    assert len(ends) == 3


@st.composite
def arbitrary_atoms(draw):
    numbers = draw(st.lists(st.integers(1, 94), min_size=1, max_size=4))
    coordinate = st.integers(-(10**6), 10**6).map(lambda n: n / 10**4)
    positions = [[draw(coordinate) for _ in range(3)] for _ in numbers]
    atoms = Atoms(numbers, positions, cell=[4, 5, 6], pbc=draw(st.tuples(*[st.booleans()] * 3)))
    words = st.text().map(lambda text: f"a{text}z")
    values = words | st.integers(-(10**9), 10**9) | st.floats(-1e30, 1e30) | st.booleans()
    atoms.info = draw(st.dictionaries(st.from_regex(r"k[a-z]{1,5}", fullmatch=True), values))
    atoms.info |= {"charge": draw(st.integers(-3, 3)), "spin": draw(st.integers(2, 5))}
    if draw(st.booleans()):
        atoms.set_constraint(FixAtoms([0]))
    return atoms


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_reads_back(suffix):
    atol = 5.01e-4 if suffix == "pdb" else 1e-9

    @settings(derandomize=True, max_examples=20, deadline=None, database=None)
    @given(st.lists(arbitrary_atoms(), min_size=1, max_size=3))
    def holds(images):
        path = Path(f"out.{suffix}")
        write_output(path, map(evaluated, structures(images)), JOB, {})
        for atoms, (structure, outcome) in zip(images, read_results(path), strict=True):
            kept = structure.data | structure.info
            keys = atoms.info.keys() - {"charge"}
            assert {key: kept[key] for key in keys} == {key: atoms.info[key] for key in keys}
            assert structure.numbers.tolist() == atoms.numbers.tolist()
            assert structure.pbc.tolist() == atoms.pbc.tolist()
            assert (structure.charge, structure.spin) == (atoms.info["charge"], atoms.info["spin"])
            assert (structure.fixed is not None) == bool(atoms.constraints)
            np.testing.assert_allclose(structure.cell, atoms.cell)
            np.testing.assert_allclose(outcome.positions, atoms.positions + 1, atol=atol)
            assert (outcome.energy, outcome.evaluations, outcome.forces[0, 2]) == (-1.5, 7, 2)

    holds()
    assert [path.name for path in Path().glob("*out*")] == [f"out.{suffix}"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_our_output_feeds_back_in_again_and_again(suffix):
    rounds = [structures(varied())]
    for _ in range(3):
        rounds.append(through_journal(map(evaluated, rounds[-1]), f"out.{suffix}"))
    for earlier, later in zip(rounds[-2], rounds[-1], strict=True):
        np.testing.assert_equal(later.info, earlier.info)
        np.testing.assert_equal(later.arrays, earlier.arrays)
        np.testing.assert_equal(later.fixed, earlier.fixed)
    assert {"site", "weights", "nested"} <= {*later.info, *rounds[-1][0].info}.union(
        rounds[-1][0].arrays, rounds[-1][0].data
    )
    if suffix not in ("sdf", "pdb"):
        assert [a.get_potential_energy() for a in ase.io.read(f"out.{suffix}", ":")] == [-1.5] * 3


def embedded(smiles, **tags):
    result = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(result, randomSeed=1)
    for name, value in tags.items():
        result.SetProp(name, value)
    return result


def sdf(*molecules, name="in.sdf", v3000=False):
    with Chem.SDWriter(name) as writer:
        writer.SetForceV3000(v3000)
        for each in molecules:
            writer.write(each)
    return found_in(name)


@pytest.mark.parametrize("v3000", [False, True])
def test_an_sdf_keeps_records_charges_radicals_bonds_and_tags(v3000):
    tags = {"_Name": "2244", "ID": "007", "pKa": "4.760", "note": "two\nlines", "n": "3"}
    smiles = ["CC(=O)[O-]", "[CH2]c1ccccc1", "C[C@H]([NH3+])C(=O)[O-]", "[CH2]", "[2H]O"]
    molecules = [embedded(each, **tags) for each in smiles]
    found = sdf(*molecules, v3000=v3000)
    assert [(s.charge, s.spin) for s in found] == [(-1, None), (0, 2), (0, None), (0, 3), (0, None)]
    assert not any(s.rejection or s.flags for s in found)
    through_journal(map(evaluated, found), "out.sdf")
    for before, after in zip(molecules, Chem.SDMolSupplier("out.sdf", removeHs=False), strict=True):
        assert Chem.MolToSmiles(after) == Chem.MolToSmiles(before)
        assert {name: after.GetProp(name) for name in tags} == tags
        assert after.GetDoubleProp("energy") == -1.5
        moved = after.GetConformer().GetPositions() - before.GetConformer().GetPositions()
        np.testing.assert_allclose(moved, 1, atol=1e-4)


def test_tags_as_other_programs_write_them():
    tags = ">  <a> (1)\none\n\ntwo\n\n> DT12 55\nx\n\n> <IC50>\n>100\n> <none>\n\n> <b>\n\n\n$$$$\n"
    Path("in.sdf").write_text(Chem.MolToMolBlock(embedded("O")) + tags)
    wanted = {"a": "one\n\ntwo", "DT12 55": "x", "IC50": ">100", "none": "", "b": ""}
    (structure,) = found_in("in.sdf")
    (again,) = through_journal([evaluated(structure)], "out.sdf")
    assert structure.info == wanted
    assert {name: again.info[name] for name in wanted} == wanted


def test_a_singlet_carbene_stays_one():
    block = Chem.MolToMolBlock(embedded("[CH2]"))
    Path("in.mol").write_text(block.replace("M  RAD  1   1   3", "M  RAD  1   1   1"))
    (structure,) = found_in("in.mol")
    (again,) = through_journal([evaluated(structure)], "out.sdf")
    assert (structure.spin, again.spin) == (1, 1)


def test_xyz_gets_its_bonds_in_an_sdf():
    acetate, radical = (embedded(smiles) for smiles in ("CC(=O)[O-]", "[CH3]"))
    frames = [Chem.MolToXYZBlock(each).split("\n", 2) for each in (acetate, radical)]
    states = ("charge=-1 spin=1", "charge=0 spin=2")
    found = read("".join(f"{n}\n{s}\n{a}" for (n, _, a), s in zip(frames, states, strict=True)))
    again = through_journal(map(evaluated, found), "out.sdf")
    assert [(s.charge, s.spin, s.rejection) for s in again] == [(-1, 1, None), (0, 2, None)]
    first, second = Chem.SDMolSupplier("out.sdf", removeHs=False)
    assert Chem.MolToSmiles(first) == Chem.MolToSmiles(acetate)
    assert (second.GetNumBonds(), second.GetProp("bond_orders")) == (3, "unknown")


@pytest.mark.parametrize("suffix", ["sdf", "xyz", "db"])
def test_sketches_and_contradictions_are_rejected_and_stay_so(suffix):
    drawing, flat = Chem.AddHs(Chem.MolFromSmiles("CCO")), embedded("O")
    AllChem.Compute2DCoords(drawing)
    flat.GetConformer().SetPositions(molecule("H2O").positions[:, ::-1].copy())
    found = sdf(drawing, Chem.RemoveHs(embedded("CCO")), embedded("C[NH3+]", charge="2"), flat)
    records = [Record(s, Outcome(Status.REJECTED, s.rejection)) for s in found]
    again = through_journal(records, f"out.{suffix}")
    records = [Record(s, Outcome(Status.REJECTED, s.rejection)) for s in again]
    for each in (found, again, through_journal(records, "last.sdf")):
        assert "2D drawing" in each[0].rejection
        assert "lacks hydrogens (6, the first on atom 1)" in each[1].rejection
        assert "charge 2, but its atoms' formal charges add up to 1" in each[2].rejection
        assert each[3].rejection is None


def test_a_damaged_sdf_record_is_rejected_and_joined_ones_are_refused():
    block = Chem.MolToMolBlock(embedded("CO"))
    cut = "\n".join(block.split("\n")[:5] + block.split("\n")[7:])
    Path("in.txt").write_bytes(f"{block}$$$$\n{cut}$$$$\n\n{block}".replace("\n", "\r\n").encode())
    found = found_in("in.txt")
    assert [len(s) for s in found] == [6, 0, 6]
    assert f"line {block.count(chr(10)) + 2} " in found[1].rejection
    Path("in.sdf").write_text(block * 2)
    with pytest.raises(InputError, match="two molecules"):
        found_in("in.sdf")


@pytest.mark.parametrize("version", [6, 7, 8])
def test_databases_of_older_ase(version):
    """Written by ASE 3.11, 3.13 and 3.16."""
    original = ROOT / "tests" / "fixtures" / "ase-databases" / f"version-{version}.db"
    shutil.copy(original, "in.db")
    water, hydroxide, crystal = found_in("in.db")
    assert (water.info, water.fixed.sum(), hydroxide.charge) == ({"name": "water"}, 3, -1)
    assert (crystal.periodic, crystal.cell[0, 1]) == (True, 1.8)
    assert Path("in.db").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("suffix", ["db", "json", "aselmdb"])
def test_select_picks_what_ase_picks_and_keeps_the_positions(suffix):
    with ase.db.connect(f"in.{suffix}") as database:
        for i, atoms in enumerate(conformers(9)):
            database.write(atoms, n=i, text="x'; DROP TABLE systems; --", data={"spin": 3})
    ase.db.connect(f"in.{suffix}").delete([2])
    Path(f"in.{suffix}").chmod(0o444)
    before = sorted(Path().iterdir())
    for query in ("C>0,n<8", "natoms=3", "2<n<=5", "formula=CH4", "n=99"):
        wanted = [row.n for row in ase.db.connect(f"in.{suffix}").select(query)]
        found = [(s.info["n"], s.index, s.spin) for s in found_in(f"in.{suffix}", query)]
        assert found == [(n, n - (n > 1), 3) for n in wanted]
    assert sorted(Path().iterdir()) == before
    with pytest.raises(RelaxError, match="not an ASE query"):
        found_in(f"in.{suffix}", "natoms>many")


@pytest.mark.parametrize("name", ["in.cif", "POSCAR", "in.pdb", "in@1.traj", "in.xsf"])
def test_other_formats_go_through_ase(name):
    ase.io.write("first" + name.replace("@", ""), copper(), "vasp" if name == "POSCAR" else None)
    Path("first" + name.replace("@", "")).rename(name)
    (structure,) = found_in(name)
    assert (structure.numbers.tolist(), structure.periodic) == ([29] * 4, True)
    gaps = (structure.positions - copper().positions + 1) % 3.61 - 1
    np.testing.assert_allclose(gaps, 0, atol=1e-3)


def test_the_state_that_ase_passes_over():
    job = "#p opt\n\n2 1\n\n-1 3\nO 0.0 0.0 0.0\nH 0.0 0.0 0.97\n\n"
    Path("in.gjf").write_text(job)
    Path("coord").write_text("$coord\n0 0 0 o\n0 0 1.8 h\n$eht charge=-1 unpaired=2\n$end\n")
    Path("in.nwi").write_text("charge -1\ngeometry\n O 0 0 0\n H 0 0 1\nend\n\nscf; triplet; end\n")
    for name in ("in.gjf", "coord", "in.nwi"):
        assert [(s.charge, s.spin, len(s)) for s in found_in(name)] == [(-1, 3, 2)]
    Path("in.gjf").write_text(f"{job}--Link1--\n{job}")
    assert [(s.charge, s.spin, len(s)) for s in found_in("in.gjf")] == [(-1, 3, 2)] * 2


def test_each_model_of_a_pdb_file_is_read_with_its_own_charge():
    acetate, ammonium = embedded("CC(=O)[O-]"), embedded("C[NH3+]")
    AllChem.EmbedMultipleConfs(acetate, 2, randomSeed=1)
    no_crystal = "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n"
    blocks = Chem.MolToPDBBlock(acetate) + Chem.MolToPDBBlock(ammonium).removesuffix("END\n")
    Path("in.pdb").write_text(no_crystal + blocks)
    found = [(s.charge, len(s), s.periodic) for s in found_in("in.pdb")]
    assert found == [(-1, 7, False), (-1, 7, False), (1, 8, False)]


def test_a_shared_site_is_rejected():
    crystal = Atoms("NaCl", [[0, 0, 0], [2, 2, 2]], cell=[4, 4, 4], pbc=True)
    crystal.info["occupancy"] = {"0": {"Na": 0.5, "K": 0.5}, "1": {"Cl": 1.0}}
    crystal.new_array("spacegroup_kinds", np.arange(2))
    ase.io.write("in.cif", crystal)
    assert "partly occupied" in found_in("in.cif")[0].rejection


@pytest.mark.parametrize("name", ["notes.txt", "in.cif", "in.json", "in.traj", "in.aselmdb", "x"])
def test_a_file_that_holds_no_structures_is_named(name):
    Path(name).write_text('{"dear": "diary"}\n')
    with pytest.raises(InputError, match=name):
        found_in(name)
    assert read_totals(Path(name)) is None


def test_the_public_files_from_other_programs(shared_data):
    with (shared_data / "wild" / "EXPECTED.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows:
        first, *others = found_in(shared_data / "wild" / row["file"])
        assert 1 + len(others) == int(row["frames"])
        assert Counter(Atoms(first.numbers).symbols) == Formula(row["formula_first"]).count()
        assert bool(first.rejection) == any(word in row["notes"] for word in ("CONFLICT", " 2D,"))
        stated = [int(row[key]) if row[key] else None for key in ("charge", "multiplicity")]
        assert first.rejection or [first.charge, first.spin] == stated
    assert len(rows) == 26
