"""Whatever a structure's keys and arrays are called, every output reads back with them."""

import json
import os
import re
from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import cycle
from pathlib import Path

import ase.io
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem
from round_trips import WATER, read, through_journal

from autobatch.core.provenance import Provenance
from autobatch.core.results import Frame, Outcome, Record, Status
from autobatch.core.structures import water
from autobatch.io.formats.xyz.file import write_trajectory
from autobatch.io.inputs import Input
from autobatch.io.keys.conventions import retire_results
from autobatch.io.outputs import read_results, write_output

JOB = Provenance({"input": "0", "model": "toy"}, count=2)
SUFFIXES = ["xyz", "sdf", "db", "json", "traj", "aselmdb", "pdb"]
ADDED = {"sdf": {"name", "title"}}
ADDED["pdb"] = {"atomtypes", "residuenames", "residuenumbers", "occupancy", "bfactor"}


def evaluated(info=(), arrays=(), data=()):
    structure = water()
    structure.info, structure.arrays, structure.data = dict(info), dict(arrays), dict(data)
    outcome = Outcome(Status.CONVERGED, None, 7, structure.positions, -1.5, np.ones((3, 3)), 0.004)
    return Record(retire_results(structure), outcome)


def carried(structure):
    return structure.data | structure.arrays | structure.info


def written(record, suffix):
    """Twice, since a record that breaks out spoils the next one."""
    path = Path(f"out.{suffix}")
    write_output(path, [record, record], JOB, {})
    _, again = read_results(path)
    return again


@pytest.mark.parametrize("suffix", ["xyz", "db", "traj"])
def test_nothing_is_overwritten_where_the_input_name_is_taken_too(suffix):
    record = evaluated({"x": ["key"], "input_x": ["taken"]}, data={"x": ["data"]})
    found = carried(written(record, suffix).structure)
    kept = [found[name] for name in ("x", "input_x", "input_input_x")]
    assert sorted(kept) == [["data"], ["key"], ["taken"]]


def test_an_old_energy_does_not_overwrite_an_older_one():
    record = evaluated({"energy": -2.0, "input_energy": -3.0})
    assert record.structure.info == {"input_energy": -2.0, "input_input_energy": -3.0}


_SPECIAL = """
name title comment id uid label tags masses momenta initial_charges user data keys species pos pos0
Z numbers positions symbols move_mask Lattice pbc Properties H ase_cell ase_pbc atoms.forces
atoms.x x x0 input_x input_pbc bond_orders _Name __ndarray__ __complex__ __datetime__
__ase_objtype__ __computedProps __array__ relax_escaped external_tables sdf_molblock
born_effective_charges 7 007 1_0 -0
"""
SPECIAL = _SPECIAL.split()
SCRAPS = [
    *"\n\r\t\0 \"'\\=<>[]{},:$.-7\x85\xa0\u2028\u2212\ufeff\udc80\x1fé",
    *("\n\n", "$$$$", "M  END", "1 V2000", "1 V3000", "_JSON ", "T", "nan", "1.5", "\\xa0", "BZh"),
    *("\n>  <relax_reason>\n", " relax_reason=x", "relax_flags\n", "- of UlmASE-Trajectory  "),
]
TEXT = st.lists(st.sampled_from(SCRAPS) | st.characters(), max_size=4).map("".join)
TEXT = TEXT.filter(lambda text: not re.search("[\ud800-\udbff][\udc00-\udfff]", text))
NAMES = TEXT | st.sampled_from(SPECIAL) | st.sampled_from(["name", "comment"])
NOT_TEXT = st.sampled_from([7, 0.5, None, True, (1, "a"), b"x"])
SCALARS = TEXT | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()
TABLES = st.dictionaries(st.sampled_from(["a", "", "\n", "__ndarray__", "__complex__"]), SCALARS)
VALUES = TEXT | SCALARS | TABLES | st.lists(TEXT, min_size=1, max_size=3)
ARRAYS = st.one_of(
    st.lists(TEXT, min_size=3, max_size=3).map(np.array),
    st.sampled_from([np.arange(3), np.arange(3) * 2**40, np.eye(3), np.ones((3, 2, 2))]),
    st.sampled_from([np.array([True, False, True]), np.array(["a", "b", "c"])]),
)
KEYS = st.dictionaries(NAMES | NOT_TEXT, VALUES, max_size=4)
RECORDS = st.builds(evaluated, KEYS, st.dictionaries(NAMES | NOT_TEXT, ARRAYS, max_size=3), KEYS)
EXAMPLES = int(os.environ.get("RELAX_TEST_EXAMPLES", 15))


def entries(structure, skipped=()):
    """Each value under its name without `input_`, typed as strictly as JSON can."""
    tables = (structure.info, structure.arrays, structure.data)
    return Counter(
        (re.sub("^(input_)+", "", str(name)), json.dumps(as_floats(value), sort_keys=True))
        for table in tables
        for name, value in table.items()
        if name not in skipped
    )


def as_floats(value):
    if isinstance(value, np.ndarray | list):
        array = np.array(value)
        return (array if array.dtype.kind == "U" else array.astype(float)).tolist()
    return value


def assert_reads_back(record, suffix):
    before, (after, outcome) = record.structure, written(record, suffix)
    assert (outcome.status, outcome.reason, outcome.energy) == (Status.CONVERGED, None, -1.5)
    assert (after.charge, after.spin, after.flags, after.constraints) == (0, 1, (), [])
    assert outcome.keys.keys() == {"relax_model", "relax_job"}
    np.testing.assert_allclose(outcome.positions, before.positions, atol=1e-9)
    np.testing.assert_array_equal(outcome.forces, 1)
    assert not after.cell.any()
    if suffix == "pdb":
        assert [len(atoms) for atoms in ase.io.read("out.pdb", ":")][:2] == [3, 3]
    elif suffix != "sdf":
        seen = ase.io.read(f"out.{suffix}", ":")
        assert [(a.get_potential_energy(), a.constraints) for a in seen] == [(-1.5, [])] * 2
        np.testing.assert_allclose(seen[1].positions, before.positions, atol=1e-9)
    else:
        seen = list(Chem.SDMolSupplier("out.sdf", removeHs=False))
        assert [(m.GetNumAtoms(), m.GetDoubleProp("energy")) for m in seen] == [(3, -1.5)] * 2
        assert not seen[1].HasProp("relax_reason")
        del after.data["sdf_molblock"]
    if suffix not in ("db", "json", "aselmdb", "sdf"):
        before = replace(before, data={k: v for k, v in before.data.items() if k != "sdf_molblock"})
    wanted, found = entries(before), entries(after, ("charge", "total_charge", "spin"))
    assert not wanted - found
    assert {name for name, _ in found - wanted} <= ADDED.get(suffix, set())
    return after


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_names_and_values_read_back(suffix):
    @settings(derandomize=True, max_examples=EXAMPLES, deadline=None, database=None)
    @given(RECORDS)
    def holds(record):
        assert_reads_back(record, suffix)

    holds()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_awkward_keys_keep_their_very_names(suffix):
    names = ["a\nb", "", "\udc80", "relax_status\n", "a\u2212b", "007", "7", "tags", "ase_cell"]
    names += ["__ndarray__", "relax_escaped", "x>\n\n$$$$\n", "a b", '"', "bond_orders"]
    texts = ["123", "T", "\udc80", "\u22121", "", "x\n$$$$\n", "_JSON 1"]
    info = dict(zip(names, cycle(texts))) | {"atoms.x": ["a", "b", "c"], "name": "mol 1 V2000"}
    found = carried(assert_reads_back(evaluated(info), suffix))
    assert {name: found[name] for name in info} == info


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_arrays_and_data_do_not_become_instructions(suffix):
    arrays = dict.fromkeys(["move_mask", "positions", "mult", "freeze"], np.zeros((3, 3), int))
    data = {"ase_constraints": [{"name": "FixAtoms", "kwargs": {"indices": [0]}}]}
    data |= {"sdf_molblock": "x\n$$$$\n"}
    after, _ = written(evaluated(arrays=arrays, data=data), suffix)
    assert (after.constraints, after.fixed, after.spin) == ([], None, 1)
    assert after.positions.tolist() == water().positions.tolist()
    assert "freeze" not in after.info | after.data


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_multiplicity_in_words_stays_a_key(suffix):
    assert carried(written(evaluated({"mult": "singlet"}), suffix).structure)["mult"] == "singlet"


def test_a_column_of_charges_keeps_its_name_in_a_database():
    after = written(evaluated(arrays={"charge": np.array([-0.8, 0.4, 0.4])}), "db").structure
    assert (after.charge, after.data["charge"].tolist()) == (0, [-0.8, 0.4, 0.4])


def test_a_trajectory_takes_any_keys_from_python():
    info = {"a\nb": "c", 7: "\udc80", (1, 2): {(3, 4): {5}}, "7": Path("x")}
    structure, outcome = evaluated(info, {"a b": np.arange(3)})
    outcome.path = [Frame(structure.positions, structure.cell, -1.5, outcome.forces)] * 2
    write_trajectory(Path(), "path", Record(structure, outcome), JOB)
    _, last = Input(Path("path.0.xyz"))
    wanted = {"a\nb": "c", "input_7": "\udc80", "(1, 2)": {"(3, 4)": "{5}"}, "7": repr(Path("x"))}
    assert {name: last.info[name] for name in wanted} == wanted
    assert [atoms.info["a b"].tolist() for atoms in ase.io.read("path.0.xyz", ":")] == [
        [0, 1, 2]
    ] * 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_initial_charges_that_ase_cannot_use_do_not_cost_the_energy(suffix):
    for charges in (np.array(["a", "b", "c"]), np.eye(3), np.array([np.nan, 0, 0])):
        assert_reads_back(evaluated(arrays={"initial_charges": charges}), suffix)


@pytest.mark.parametrize("block", [None, "x\n$$$$\n", Chem.MolToMolBlock(Chem.MolFromSmiles("C"))])
def test_a_stored_block_that_is_not_of_these_atoms_is_kept_as_a_tag(block):
    after = assert_reads_back(evaluated(data={"sdf_molblock": block}), "sdf")
    assert (after.numbers.tolist(), after.info["sdf_molblock"]) == ([8, 1, 1], block)


@pytest.mark.parametrize(
    ("info", "wanted"),
    [
        ({"when": datetime(2020, 1, 2)}, {"when": "datetime.datetime(2020, 1, 2, 0, 0)"}),
        ({"a": {5}, "b": b"x", (1, 2): 3}, {"a": "{5}", "b": "b'x'", "(1, 2)": 3}),
        ({7: "number", "7": "text"}, {"input_7": "number", "7": "text"}),
        ({"a": np.array([b"x", b"y"])}, {"a": ["b'x'", "b'y'"]}),
        ({"__array__": [["a"], "<U1", [1]]}, None),
        ({"__array__": ["a", "b", "c"], "x": 1}, None),
        ({"x": {"__complex__": [1.0, 2.0]}}, None),
        ({"__relax_table__": [["a", "b"]]}, None),
    ],
)
def test_the_journal_takes_any_keys(info, wanted):
    (again,) = through_journal([evaluated(info)], "out.xyz")
    assert {name: again.info[name] for name in wanted or info} == (wanted or info)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_charge_or_spin_for_each_atom_is_kept_beside_the_total(suffix):
    info = {"charge": [-0.8, 0.4, 0.4], "spin": np.zeros(3), "total_charge": [-2, 1, 1]}
    after = written(evaluated(info), suffix).structure
    found = carried(after)
    assert (after.charge, after.spin) == (0, 1)
    for name, values in info.items():
        assert list(found.get(f"input_{name}", found.get(name))) == list(values)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ragged_arrays_and_a_column_named_like_a_coordinate_read_back(suffix):
    assert_reads_back(evaluated(arrays={"pos0": np.arange(3.0)}), suffix)
    rows = [[1], [2, 3], [4, 5, 6]]
    after = written(evaluated(arrays={"ragged": np.fromiter(rows, object)}), suffix).structure
    assert list((after.info | after.data | after.arrays)["ragged"]) == rows


def test_an_isotope_needs_no_tag_in_an_sdf():
    (heavy,) = read("3\ncharge=0 spin=1\n" + WATER.replace("H", "D"))
    write_output(Path("heavy.sdf"), [Record(heavy, evaluated().outcome)], JOB, {})
    assert "atoms.masses" not in Path("heavy.sdf").read_text()
    assert next(iter(Input(Path("heavy.sdf")))).masses[1] == pytest.approx(2.014, abs=1e-3)
