"""Reading and writing, with ASE as the other party."""

import gzip
import sqlite3
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixBondLength, FixInternals
from hypothesis import given, settings
from hypothesis import strategies as st
from round_trips import WATER, evaluated, read, through_journal, varied
from samples import conformers, copper, rattled, structures

from autobatch.core.errors import InputError
from autobatch.core.results import Outcome, Record, Status
from autobatch.io.formats import ase_db
from autobatch.io.formats.xyz.comment import format_comment, parse_comment
from autobatch.io.inputs import Input


@pytest.mark.parametrize("suffix", ["xyz", "db"])
def test_reading_agrees_with_ase(suffix):
    images = varied()
    ase.io.write(f"in.{suffix}", images)
    found = list(Input(Path(f"in.{suffix}")))
    for structure, atoms in zip(found, images, strict=True):
        assert structure.numbers.tolist() == atoms.numbers.tolist()
        assert structure.pbc.tolist() == atoms.pbc.tolist()
        np.testing.assert_allclose(structure.positions, atoms.positions, atol=1e-8)
        np.testing.assert_allclose(structure.cell, atoms.cell)
    assert np.argwhere(found[0].fixed.all(1)).ravel().tolist() == [0, 2]
    assert found[1].fixed is None
    assert np.argwhere(found[2].fixed).tolist() == [[1, 0], [1, 2], [3, 0], [3, 2]]
    if suffix == "xyz":
        np.testing.assert_equal(found[0].info, images[0].info)


def test_ase_reads_our_xyz_with_every_key_array_and_constraint():
    images = varied()
    through_journal(map(evaluated, structures(images)), "out.xyz")
    for index, (atoms, source) in enumerate(zip(ase.io.read("out.xyz", ":"), images, strict=True)):
        np.testing.assert_equal({key: atoms.info[key] for key in source.info}, source.info)
        for name in source.arrays.keys() - {"positions"}:
            assert atoms.arrays[name].tolist() == source.arrays[name].tolist()
        np.testing.assert_allclose(atoms.positions, source.positions + 1, atol=1e-9)
        assert (atoms.cell == source.cell).all()
        assert (atoms.pbc == source.pbc).all()
        assert (atoms.info["relax_index"], atoms.get_potential_energy()) == (index, -1.5)
        source.calc = SinglePointCalculator(source, forces=atoms.get_forces(apply_constraint=False))
        assert atoms.get_forces().tolist() == source.get_forces().tolist()


def test_a_database_keeps_what_ase_would_refuse_or_drop():
    (atoms,) = varied()[:1]
    atoms.info |= {"charge": -1, "spin": 2, "id": "007", "natoms": 5, "code": "123", "H": 2.0}
    (again,) = through_journal(map(evaluated, structures([atoms])), "out.db")
    row = ase.db.connect("out.db").get(1)
    assert (row.total_charge, row.spin, row.name, row.energy) == (-1, 2, "wood alcohol", -1.5)
    assert [row.data[key] for key in ("id", "natoms", "code", "H")] == ["007", 5, "123", 2.0]
    assert row.data["site"] == list("abcdef")
    assert row.data["weights"].tolist() == atoms.arrays["weights"].tolist()
    assert row.tags.tolist() == list(range(6))
    assert (again.charge, again.spin, again.fixed.sum()) == (-1, 2, 6)
    assert [path.name for path in Path().iterdir()] == ["out.db"]


def test_a_database_is_read_in_pages_in_order_and_left_untouched(monkeypatch):
    monkeypatch.setattr(ase_db, "PAGE", 3)
    with ase.db.connect("in.db") as connection:
        for atoms in conformers(11):
            connection.write(atoms, name=atoms.info["name"], data={"charge": -2})
    ase.db.connect("in.db").delete([4, 5, 6])
    before = Path("in.db").read_bytes()
    found = list(Input(Path("in.db")))
    assert [s.info["name"] for s in found] == [f"m{i}" for i in (0, 1, 2, 6, 7, 8, 9, 10)]
    assert [(s.index, s.charge) for s in found] == [(i, -2) for i in range(8)]
    assert Path("in.db").read_bytes() == before


@pytest.mark.parametrize("source", ["xyz", "db"])
@pytest.mark.parametrize("target", ["xyz", "db"])
def test_old_results_never_pass_for_new_ones(source, target):
    atoms = copper()
    atoms.calc = SinglePointCalculator(
        atoms, energy=-9.0, forces=np.ones((4, 3)), stress=np.ones(6)
    )
    ase.io.write(f"in.{source}", atoms)
    (structure,) = Input(Path(f"in.{source}"))
    (again,) = through_journal([Record(structure, Outcome(Status.REJECTED, "no"))], f"out.{target}")
    assert ase.io.read(f"out.{target}").calc is None
    assert again.info["input_energy"] == -9.0
    assert not [key for key in again.info if key.startswith("relax_")]


def test_a_constraint_that_ase_would_drop_survives():
    atoms = rattled("H2O")
    atoms.set_constraint(FixBondLength(0, 1))
    (structure,) = structures([atoms])
    (again,) = through_journal([Record(structure, Outcome(Status.REJECTED, "no"))], "out.xyz")
    (through_ase,) = structures([ase.io.read("out.xyz")])
    for each in (again, through_ase):
        assert [c.pairs.tolist() for c in each.constraints] == [[[0, 1]]]


@pytest.mark.parametrize("suffix", ["db", "aselmdb"])
def test_a_database_takes_constraints_that_ase_cannot_project(suffix):
    atoms = Atoms("OCO", [[0, 0, 0], [0, 0, 1.2], [0, 0, 2.4]])
    atoms.set_constraint(FixInternals(angles_deg=[[180, [0, 1, 2]]]))
    (again,) = through_journal(map(evaluated, structures([atoms])), f"out.{suffix}")
    assert [type(constraint) for constraint in again.constraints] == [FixInternals]
    assert suffix != "db" or ase.db.connect("out.db").count("fmax<0.005") == 1


@pytest.mark.parametrize(
    ("comment", "state"),
    [
        ("charge=-1 spin=2", (-1, 2)),
        ("Charge: 1; Multiplicity: 2", (1, 2)),
        ("aspirin, charge 0, multiplicity 1", (0, 1)),
        ("charge=2 mult=3 -123.456", (2, 3)),
        ("charge=1, mult=2", (1, 2)),
        ("charge=-1=", (-1, None)),
        ("E=-76.3,charge=-1", (-1, None)),
        ("name=a;charge=-1;mult=2", (-1, 2)),
        ('{"charge": -1, "multiplicity": 2}', (-1, 2)),
        ("net_charge=2 uhf=2", (2, 3)),
        ("charge 2-", (-2, None)),
        ("total_charge_e=1.0 multiplicity=2", (1, 2)),
        ("charge/mult: 3 2", (3, 2)),
        ("Charge: –1, multiplicity: triplet", (-1, 3)),
        ("chg=-1 molecular_multiplicity=2", (-1, 2)),
        ("charge = - 2", (-2, None)),
        ("spin=triplet", (None, 3)),
        ("water UHF 6-31G* optimised, energy UHF -76.0107", (None, None)),
        ("charge transfer complex 7", (None, None)),
        ("partial_charge=3 discharge=4", (None, None)),
    ],
)
def test_charge_and_spin_in_the_comment_line(comment, state):
    (structure,) = read(f"3\n{comment}\n{WATER}")
    assert (structure.charge, structure.spin, structure.rejection) == (*state, None)


@pytest.mark.parametrize("comment", ["charge=0.5", "charge=1 total_charge=-1", "spin=high"])
def test_an_unclear_state_rejects(comment):
    assert comment.split()[0] in read(f"3\n{comment}\n{WATER}")[0].rejection


def test_ases_own_convention_for_charge_and_spin():
    atoms = Atoms("OH", [[0, 0, 0], [0, 0, 1]], charges=[0.4, 0.6], magmoms=[1, 1])
    (structure,) = structures([atoms])
    assert (structure.charge, structure.spin) == (1, 3)


@pytest.mark.parametrize(
    ("comment", "info"),
    [
        ("  -76.4300  ", {"comment": "-76.4300"}),
        ('it\'s a "free" line', {"comment": 'it\'s a "free" line'}),
        (
            r"smiles=C[C@H](N)/C=C\C id=007 pdb=1e10",
            {"smiles": r"C[C@H](N)/C=C\C", "id": "007", "pdb": "1e10"},
        ),
        ("C=CC(=O)O", {"comment": "C=CC(=O)O"}),
        ('name=1.10 freeze="1,2 3,4"', {"name": "1.10", "freeze": "1,2 3,4"}),
        ("smiles=[Na+] n=3 x=1e-05", {"smiles": "[Na+]", "n": 3, "x": 1e-5}),
        ('Properties=species:S:1:pos:R:3 note="" after=1', {"note": "", "after": 1}),
    ],
)
def test_text_survives_as_text(comment, info):
    (structure,) = read(f"3\n{comment}\n{WATER}")
    assert structure.info == info
    (again,) = through_journal([evaluated(structure)], "out.xyz")
    assert again.info == info | {"relax_previous_energy": -1.5, "relax_previous_model": "toy"}
    seen_by_ase = ase.io.read("out.xyz").info
    assert all(seen_by_ase[key] == info[key] for key in info.keys() - {"comment"})


VALUES = st.text() | st.integers(-(10**17), 10**17) | st.floats(allow_nan=False) | st.booleans()


@settings(derandomize=True, max_examples=300)
@given(st.dictionaries(st.from_regex(r"k[a-z_0-9]{0,6}", fullmatch=True), VALUES, max_size=5))
def test_keys_read_back_as_they_were_written(info):
    info = {"Properties": "species:S:1:pos:R:3"} | info
    line = format_comment(info)
    assert len(line.splitlines()) == 1
    assert parse_comment(line) == (info, [])


CLEAN = f"3\nwäter\n{WATER}" * 2
SPELLINGS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank lines": "\n" + f"3\nwäter\n{WATER}\n \n" * 2,
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(" ", "\t"),
    "numbers": CLEAN.replace("O", "8").replace("H", "1"),
    "case": CLEAN.replace("O", "o").replace("H", "h"),
    "labels": CLEAN.replace("O", "O12").replace("H", "H3"),
    "exponents": CLEAN.replace("0.1", "1.0D-01").replace("0.76", "7.6*^-1"),
    "minus": CLEAN.replace("-", "−"),
    "extra columns": CLEAN.replace("0.1", "0.1 9").replace("0.5", "0.5 9"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_the_same_file(content):
    found = [(s.numbers.tolist(), s.positions.tolist(), s.info) for s in read(content)]
    positions = [[0, 0, 0.1], [0, 0.76, -0.5], [0, -0.76, -0.5]]
    assert found == [([8, 1, 1], positions, {"comment": "wäter"})] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"in.xyz: .*no structures"),
        ("water\n", r"in.xyz:1: expected the number of atoms"),
        (f"3\n\n{WATER}4\n\n{WATER}", r"in.xyz:6: the file ends after 3 of this frame's 4 atoms"),
        (f"2\n\n{WATER}", r"in.xyz:5: .*count on line 1 too small"),
        (f"4\n\n{WATER}3\n\n{WATER}", r"in.xyz:6: expected an element and three coordinates"),
        (f"3\n\n{WATER.replace('0.76', '0,76')}", r"in.xyz:4: '0,76' is not a number"),
        (f"4\n\n{WATER}3\nnext\n{WATER}", r"in.xyz:6: expected an element"),
        (f"3\n\n{WATER.replace('O', 'Qq')}", r"in.xyz:3: 'Qq' is not an element"),
        (f"3\n\n{WATER.replace('H', 'HO1')}", r"in.xyz:4: the label 'HO1' could be H or Ho"),
        (f'3\nLattice="1 2"\n{WATER}', r"in.xyz:2: Lattice needs 9 numbers"),
        (f"3\nProperties=species:S:1:pos:R\n{WATER}", r"in.xyz:2: Properties"),
        (f"3\nProperties=species:S:1:pos:R:3:q:R:1\n{WATER}", r"in.xyz:3: expected 5 columns"),
        (f"999999\n\n{WATER}", r"in.xyz:1: the file ends"),
        (f"999999999\n\n{WATER}", r"in.xyz:1: .*beyond the limit of 1,000,000"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], r"compressed data is damaged"),
    ],
)
def test_damage_is_named_by_line(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_another_programs_database_is_refused():
    with sqlite3.connect("in.db") as connection:
        connection.execute("CREATE TABLE molecules (name)")
    with pytest.raises(InputError, match="not an ASE database"):
        list(Input(Path("in.db")))


def test_an_input_that_changes_under_a_job_stops_it():
    ase.io.write("in.xyz", conformers(3))
    source = Input(Path("in.xyz"))
    Path("in.xyz").touch()
    assert len(list(source)) == 3
    ase.io.write("in.xyz", conformers(2))
    with pytest.raises(InputError, match="changed while"):
        list(source)


def test_public_conformers_read_as_ase_reads_them(shared_data):
    path = shared_data / "folmsbee" / "charged.extxyz"
    for structure, atoms in zip(Input(path), ase.io.iread(path), strict=True):
        assert np.array_equal(structure.positions, atoms.positions)
        assert (structure.charge, structure.spin) == (atoms.info["charge"], atoms.info["spin"])
