"""A large file, parsed in a second process, gives what it gives in this one."""

import io
import os
import pickle
from itertools import islice
from pathlib import Path

import ase.io
import numpy as np
import psutil
import pytest
from ase.constraints import FixAtoms
from chemistry import result, saved
from samples import conformers

from autobatch.core.errors import InputError
from autobatch.core.processes import QuickPickler
from autobatch.io.files import read_ahead
from autobatch.io.files.read_ahead import FIRST
from autobatch.io.formats.xyz.file import XyzFile
from autobatch.io.outputs import read_results


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(read_ahead, "LARGE_BYTES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def readers():
    children = psutil.Process().children()
    return [p for p in children if p.status() != "zombie" and "read_ahead" in p.cmdline()[-1]]


def waters(count, ending=""):
    frame = "3\nname=m{0}\nO {0} 0 0\nH {0} 0 1\nH {0} 1 0\n"
    (path := Path("in.xyz")).write_text("".join(map(frame.format, range(count))) + ending)
    return read_ahead.read_ahead(XyzFile(path).read, path)


def test_keys_and_constraints_come_across():
    images = conformers(5)
    images[-1].constraints = FixAtoms([1])
    ase.io.write("last.xyz", images)
    found = list(waters(FIRST + 10, Path("last.xyz").read_text()))
    assert [s.index for s in found] == list(range(FIRST + 15))
    assert [s.info["name"] for s in found[-5:]] == [atoms.info["name"] for atoms in images]
    assert found[-1].positions == pytest.approx(images[-1].positions, abs=1e-8)
    assert found[-1].fixed.all(axis=1).nonzero()[0].tolist() == [1]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(4, dtype=">i4")[::2],
        np.zeros((0, 3)),
        np.array(True),
        np.array(["Cl", "H"]),
        np.array([{"a": 1}, None]),
    ],
)
def test_an_array_of_any_layout_comes_across_and_can_be_changed(array):
    record, pipe = result("O", flags=("saddle",), values=array), io.BytesIO()
    QuickPickler(pipe).dump(record)
    copy = pickle.loads(pipe.getvalue())
    values = copy.structure.info.pop("values")
    assert values.tolist() == record.structure.info.pop("values").tolist()
    assert (values.shape, values.dtype.kind) == (array.shape, array.dtype.kind)
    assert values.flags.writeable and repr(copy) == repr(record)


def test_results_come_across_and_a_damaged_one_is_named():
    path = Path(saved("results.xyz", [result("O", k, name=f"w{k}") for k in range(FIRST + 70)]))
    ahead = read_results(path, ahead=True)
    start = list(islice(ahead, FIRST + 1))
    assert psutil.Process().children()
    assert repr([*start, *ahead][-80:]) == repr(list(read_results(path))[-80:])
    path.write_text(path.read_text() + "1\n\nO 0 0 zero\n")
    with pytest.raises(InputError, match=rf"results.xyz:{5 * (FIRST + 70) + 3}: 'zero' is not"):
        list(read_results(path, ahead=True))


def test_a_fault_of_the_file_is_named():
    with pytest.raises(InputError, match=rf"in.xyz:{5 * 3000 + 1}: the file ends after 1 of"):
        list(waters(3000, "3\n\nO 0 0 0\n"))


def test_nothing_is_lost_or_doubled_when_the_reader_is_killed():
    structures = waters(12_000)
    start = list(islice(structures, FIRST + 5))
    (reader,) = readers()
    reader.kill()
    assert [s.positions[0, 0] for s in (*start, *structures)] == list(range(12_000))


def test_the_reader_ends_with_the_reading():
    structures = waters(12_000)
    assert len(list(islice(structures, FIRST))) == FIRST and not readers()
    assert next(structures).index == FIRST and readers()
    structures.close()
    assert not readers()
