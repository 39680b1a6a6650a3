"""Bytes to text: compression, marks, line ends, and encodings that are not guessed."""

import gzip
import io
import json
import threading
from pathlib import Path

import ase.db
import psutil
import pytest
from ase.build import molecule
from rdkit import Chem

from autobatch.core.errors import InputError, OutputError
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.io.files import text
from autobatch.io.inputs import Input
from autobatch.io.outputs import write_output

WATER = "O 0 0 0.1\nH 0 0.76 -0.5\nH 0 -0.76 -0.5\n"
POSITIONS = [[0, 0, 0.1], [0, 0.76, -0.5], [0, -0.76, -0.5]]
FRAME = f"3\nwater\n{WATER}".encode()


def read(content, name="in.xyz"):
    Path(name).write_bytes(content)
    return list(Input(Path(name)))


def written(structure, suffix):
    record = Record(structure, Outcome(Status.REJECTED, "no"))
    write_output(Path(f"out.{suffix}"), [record], Provenance({"model": "toy"}, count=1), {})
    (again,) = Input(Path(f"out.{suffix}"))
    return again


def hydroxide(title):
    ion = Chem.AddHs(Chem.MolFromSmiles("[OH-]"))
    ion.AddConformer(Chem.Conformer(2))
    ion.GetConformer().SetAtomPosition(1, (0.5, 0.25, 0.75))
    ion.SetProp("_Name", title)
    return ion


@pytest.mark.parametrize("suffix", ["xyz", "sdf", "db", "json", "traj"])
@pytest.mark.parametrize(
    ("comment", "encoding", "shown"),
    [("5 Å", "latin-1", r"5 \xc5"), ("вода", "cp1251", r"\xe2\xee\xe4\xe0")],
)
def test_an_encoding_is_not_guessed_and_no_byte_is_lost(comment, encoding, shown, suffix):
    (structure,) = read(f"3\n{comment}\n{WATER}".encode(encoding))
    again = written(written(structure, suffix), suffix)
    assert structure.info["comment"] == again.info["comment"] == shown
    assert again.positions.tolist() == POSITIONS


@pytest.mark.parametrize(
    "comment", ["charge -1 mult 2", "charge=-1 spin=2", "«charge=-1», 25°mult: 2, décharge 3"]
)
def test_a_no_break_space_in_latin_1_separates_words(comment):
    frame = f" 3 \n{comment}\n{WATER} \n".replace(" ", "\xa0").encode("latin-1")
    found = [(s.positions.tolist(), s.charge, s.spin) for s in read(frame * 2, "in.txt")]
    assert found == [(POSITIONS, -1, 2)] * 2


def test_undecoded_bytes_in_keys_and_values():
    comment = 'größe=5\xa0Lattice="4\xa00 0 0 5 0 0 0 6" d="5\xa0Å" unit=Å'
    (structure,) = read(f"3\n{comment}\n{WATER}".encode("latin-1"))
    assert structure.cell.diagonal().tolist() == [4, 5, 6]
    wanted = {r"gr\xf6\xdfe": 5, "d": r"5\xa0\xc5", "unit": r"\xc5"}
    assert structure.info == written(structure, "xyz").info == wanted


def test_a_unit_is_found_after_a_no_break_space():
    (structure,) = read(b"2\nStep 1\xa0positions{nanometer}\nH 0 0 0\nH 0 0 0.075\n")
    assert structure.positions[1, 2] == 0.75


def test_undecoded_bytes_in_fixed_columns():
    block = Chem.MolToMolBlock(hydroxide("0.97 Å")).replace("V2000", "V2000\xa0")
    tags = "> <länge>\n1 Å\n\n\xa0> <spin>\n3\xa0\n\n$$$$\n\xa0\n"
    (structure,) = read((block + tags).encode("latin-1"), "in.sdf")
    for each in (structure, written(structure, "sdf")):
        assert (each.info["name"], each.info[r"l\xe4nge"]) == (r"0.97 \xc5", r"1 \xc5")
        assert (each.charge, each.spin, each.positions[1].tolist()) == (-1, 3, [0.5, 0.25, 0.75])
    pdb = Chem.MolToPDBBlock(hydroxide("")).replace("UNL", "ÅNG")
    (structure,) = read(pdb.encode("latin-1"), "in.pdb")
    assert (structure.charge, structure.positions[1].tolist()) == (-1, [0.5, 0.25, 0.75])


def test_undecoded_bytes_in_json():
    ase.db.connect("in.json").write(molecule("H2"), name="5 Å", path=r"C:\xa0")
    content = json.dumps(json.loads(Path("in.json").read_text()), ensure_ascii=False)
    (structure,) = read(content.encode("latin-1"), "in.json")
    assert structure.info == {"name": r"5 \xc5", "path": r"C:\xa0"}


def test_compression_is_known_by_content_alone():
    assert len(read(FRAME, "plain.xyz.gz")) == 1
    assert len(read(gzip.compress(FRAME) * 2, "packed.xz")) == 2
    (structure,) = read(Chem.MolToMolBlock(hydroxide("BZh91")).encode(), "in.mol")
    assert structure.info["name"] == "BZh91"


@pytest.mark.parametrize("damaged", [slice(2, None), slice(10, 14), slice(-8, -4), slice(-3, None)])
def test_damaged_compressed_data_is_named(damaged):
    packed = bytearray(gzip.compress(FRAME, mtime=0))
    packed[damaged] = b"\xff" * 4 if damaged.stop else b""
    with pytest.raises(InputError, match=r"in\.xyz: the compressed data is damaged"):
        read(packed)


def test_a_wrong_suffix_of_compression_is_no_traceback():
    with pytest.raises(InputError, match=r"in\.cif\.xz: "):
        read(b"data_x\n", "in.cif.xz")


def test_reading_starts_no_thread_or_process():
    Path("in.gz").write_bytes(gzip.compress(FRAME * 10**4))
    before = threading.active_count(), psutil.Process().children()
    lines = text.read_lines(Path("in.gz"))
    assert next(lines) == "3\n"
    assert (threading.active_count(), psutil.Process().children()) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("chunk", [1, 2, 3, 7])
def test_lines_are_pythons_wherever_a_chunk_ends(monkeypatch, encoding, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    for ending in ("", "\r", "\r\n"):
        content = f"Å\r\n\r\n\U0001d6fc b\rc\x0c\u2028d\n\nlast{ending}".encode(encoding)
        Path("in.txt").write_bytes(content)
        lines = text.read_lines(Path("in.txt"))
        assert list(lines) == list(io.TextIOWrapper(io.BytesIO(content), encoding))


@pytest.mark.parametrize("suffix", ["xyz", "sdf"])
def test_a_line_that_is_written_can_be_read(suffix, monkeypatch):
    (structure,) = read(FRAME)
    structure.info["long"] = "a b" + "x" * 10**7
    assert written(structure, suffix).info["long"] == structure.info["long"]
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 10**6)
    with pytest.raises(OutputError, match="could not be read back"):
        written(structure, suffix)
