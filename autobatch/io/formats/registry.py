"""The table of file formats: inputs are known by their content, outputs by their suffix."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autobatch.io.files.text import as_laid_out, is_count, read_start
from autobatch.io.formats.smiles.spelling import lists_smiles
from autobatch.io.formats.structure_file import StructureFile

_ATOM_LINE = re.compile(r"\s*\S+(\s+[-+\u2212]?\.?\d\S*){3}")
_ASE_JSON = re.compile(r'\s*\{\s*"(\d+"\s*:\s*\{|ids"|nextid")')
_PDB = re.compile(
    r"(?m)(?=\s*(?:[A-Z]{4}|END))(?s:.*?)"
    r"^(?:(?:ATOM  |HETATM).{24}(?:[ \d-]{4}\.\d{3}){3}|REMARK 990 KEY )"
)
_MOL2 = re.compile(r"(?i)(?:\s*#.*\n)*+\s*@<TRIPOS>")
_CJSON = re.compile(r'(?is)\s*\{.*"chemical ?json"\s*:')
_COORD = re.compile(r"(?ims)\s*\$.*?(?<=\$)coord\b[^\n=]*\n\s*[-+.\d]")
_ORCA = re.compile(
    r"(?im)(?:\s*#.*\n)*+\s*(?=[!%*])(?s:.*?)"
    r"^[ \t]*(?:\*\s*(?:xyz|int|gzmt|pdb)[a-z]*\s+[-+\u2212]?\d+\s+\d|%\s*coords\b)"
)
_GAUSSIAN = re.compile(
    r"(?:\s*[%!].*\n)*+\s*#(?!!).*\n(?:[ \t]*\S.*\n)*+\s*\n(?:[ \t]*\S.*\n)++\s*\n"
    r"[ \t]*[-+]?\d+[ \t,]+\d[-+\d \t,]*\n[ \t]*\w"
)
_GAUSSIAN_LOG = re.compile(r"Entering (?:Gaussian System|Link 1)|(?:Input|Standard) orientation:")
_ORCA_LOG = re.compile(r"\* O   R   C   A \*")


@dataclass(frozen=True)
class Format:
    file_class: str
    """The name of a class to import on demand, as RDKit and `ase.io` take most of a second each."""
    suffixes: tuple[str, ...] = ()
    """An output has one of these, and usually the first."""
    input_suffixes: tuple[str, ...] = ()
    """The suffixes that name the format of an input whose content does not."""
    magic: bytes | None = None
    looks_like: Callable[[str], object] | None = None
    compressible: bool = False
    is_log: bool = False
    """A folder does not stand for its logs, which have a structure for every step."""

    @property
    def holds_smiles(self) -> bool:
        return self in (SMILES, SMILES_TABLE)

    def at(self, path: Path, compressed: bool = False) -> StructureFile:
        name = f"autobatch.io.formats.{self.file_class}"
        file_class: type[StructureFile] = pkgutil.resolve_name(name)
        return file_class(path, compressed=compressed)


def _is_sdf(start: str) -> bool:
    _, _, comment, counts, *_ = [*start.split("\n", 4), "", "", ""]
    return counts.rstrip().upper().endswith(("V2000", "V3000")) and not _ATOM_LINE.match(comment)


def _is_xyz(start: str) -> bool:
    count, comment, atom, *_ = [*start.lstrip().split("\n", 3), "", ""]
    has_atoms = "Properties=" in comment or _ATOM_LINE.match(atom) is not None
    return is_count(count) and has_atoms and not _is_sdf(start)


_XYZ, _SDF = (".xyz", ".extxyz"), (".sdf", ".sd", ".mol", ".mdl")
FORMATS = (
    XYZ := Format("xyz.file:XyzFile", _XYZ, _XYZ, looks_like=_is_xyz, compressible=True),
    SDF := Format("sdf.file:SdfFile", (".sdf",), _SDF, looks_like=_is_sdf, compressible=True),
    Format("ase_db:SqliteFile", (".db",), (".db",), magic=b"SQLite format 3\0"),
    Format("ase_db:JsonFile", (".json",), looks_like=_ASE_JSON.match),
    Format("ase_db:LmdbFile", (".aselmdb",), (".aselmdb",)),
    Format("ase_io:TrajFile", (".traj",), (".traj",), magic=b"- of UlmASE-Trajectory  "),
    Format("programs.logs:OrcaLog", looks_like=_ORCA_LOG.search, is_log=True),
    Format("programs.logs:GaussianLog", looks_like=_GAUSSIAN_LOG.search, is_log=True),
    Format("mol2:Mol2File", (), (".mol2",), looks_like=_MOL2.match),
    PDB := Format(
        "pdb.file:PdbFile",
        (".pdb",),
        (".pdb", ".ent", ".pdbqt"),
        looks_like=_PDB.match,
        compressible=True,
    ),
    Format("programs.orca:OrcaInput", looks_like=_ORCA.match),
    Format("programs.gaussian:GaussianInput", (), (".gjf", ".com", ".gjc"), None, _GAUSSIAN.match),
    Format("programs.turbomole:CoordFile", (), (".coord", ".tmol"), looks_like=_COORD.match),
    Format("programs.cjson:CjsonFile", (), (".cjson",), looks_like=_CJSON.match),
    SMILES := Format(
        "smiles.file:SmilesFile", (), (".smi", ".smiles", ".ism", ".can", ".cxsmiles")
    ),
    SMILES_TABLE := Format("smiles.file:SmilesFile", (), (".csv", ".tsv")),
)
OTHER = Format("ase_io:AseFile")

WRITTEN = {suffix: format for format in FORMATS for suffix in format.suffixes}
WRITTEN |= {f"{suffix}.gz": format for suffix, format in WRITTEN.items() if format.compressible}
_NAMED = {suffix: format for format in FORMATS for suffix in format.input_suffixes}


def by_content(path: Path) -> Format | None:
    with path.open("rb") as file:
        head = file.read(32)
    if binary := next((f for f in FORMATS if f.magic and head.startswith(f.magic)), None):
        return binary
    start = as_laid_out(read_start(path))
    return next((f for f in FORMATS if f.looks_like and f.looks_like(start)), None)


def by_name(path: Path) -> Format | None:
    return _NAMED.get(uncompressed(path).suffix.lower())


def of_output(path: Path) -> Format | None:
    return WRITTEN.get(path.name[len(uncompressed(path).stem) :].lower())


def recognise(path: Path) -> Format:
    """The name decides only where the content does not, so that damage gets the right message."""
    if known := by_content(path) or by_name(path):
        return known
    start = read_start(path)
    first, second, *_ = [*as_laid_out(start).lstrip().split("\n"), ""]
    # A POSCAR or a .gro file may have a number for its title, and has another on line 2.
    if is_count(first) and not re.fullmatch(r"\s*\d+\.?\d*\s*", second):
        return XYZ
    return SMILES if uncompressed(path).suffix.lower() == ".txt" and lists_smiles(start) else OTHER


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path
