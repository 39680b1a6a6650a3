"""The table of file formats: inputs are known by their content, outputs by their suffix."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autobatch.core.errors import InputError
from autobatch.io.files.text import as_laid_out, is_count, read_start
from autobatch.io.formats.smiles.spelling import lists_smiles
from autobatch.io.formats.structure_file import StructureFile

_ATOM_LINE = re.compile(r"\s*\S+(\s+[-+\u2212]?\.?\d\S*){3}")
_ASE_JSON = re.compile(r'\s*\{\s*"(\d+"\s*:\s*\{|ids"|nextid")')
_PDB = re.compile(r"(?m)^(?:(?:ATOM  |HETATM).{24}(?:[ \d-]{4}\.\d{3}){3}|REMARK 990 KEY )")
_PDB_START = re.compile(r"\s*(?:[A-Z]{4}|END)")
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
    """This class is imported on demand, as RDKit and `ase.io` take most of a second each."""
    suffixes: tuple[str, ...] = ()
    """An output has one of these, and usually the first."""
    input_suffixes: tuple[str, ...] = ()
    """These name the format of an input whose content does not."""
    magic: bytes | None = None
    """A binary format begins with these bytes."""
    looks_like: Callable[[str], object] | None = None
    """This judges the start of a text format."""
    compressible: bool = False
    """An output may then have `.gz` after its suffix."""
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


def _is_pdb(start: str) -> bool:
    return bool(_PDB_START.match(start) and _PDB.search(start))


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
        looks_like=_is_pdb,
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
"""This stands for whatever else ASE reads."""

WRITTEN = {suffix: format for format in FORMATS for suffix in format.suffixes}
WRITTEN |= {f"{suffix}.gz": format for suffix, format in WRITTEN.items() if format.compressible}
_NAMED = {suffix: format for format in FORMATS for suffix in format.input_suffixes}


def by_content(path: Path) -> Format | None:
    """Return the format that the file begins like, if any."""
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


class UnreadFormat(NamedTuple):
    """A format that chemists often have and that cannot be read, with a way to convert it."""

    name: str
    remedy: str
    suffixes: str
    mark: str | None = None
    """The start of such a file has this pattern."""


_OPEN_BABEL = "convert it, as `obabel -i{} FILE -O out.{}` does".format
_AS_XYZ = "copy its atoms into an XYZ file, with charge= and spin= in the comment"
UNREAD_FORMATS = (
    UnreadFormat(
        "Maestro's format",
        "convert it, as Schrödinger's `structconvert FILE out.sdf` does",
        ".mae .maegz .cms",
        r"\bs_m_m2io_version\b|^f_m_ct\s*\{",
    ),
    UnreadFormat(
        "a macromolecular mmCIF file",
        "convert it, as `gemmi convert FILE out.pdb` does, and add any missing hydrogens",
        ".mmcif .bcif",
        r"^_atom_site\.(?:group_PDB|label_comp_id)|^_entity_poly\.|^_pdbx_database_status\.",
    ),
    UnreadFormat(
        "a chemical component of the wwPDB, in its own kind of CIF",
        "download the component as SDF instead, or convert it to SDF with `pdbeccdutils`",
        "",
        r"^_chem_comp(?:_atom)?\.",
    ),
    UnreadFormat(
        "a Gaussian checkpoint",
        "give the job's log, or make an input of it with `newzmat`",
        ".chk .fchk .fch",
        r"^Number of atoms {20,}I ",
    ),
    UnreadFormat("one of ORCA's own files", "give the job's log or its .xyz", ".gbw .hess .engrad"),
    UnreadFormat("the printout of xtb", "give its xtbopt.xyz", "", r"\| +x T B +\|"),
    UnreadFormat("Molden's format", _OPEN_BABEL("molden", "xyz"), ".molden", r"\[Molden Format\]"),
    UnreadFormat("a MOPAC input", _OPEN_BABEL("mop", "xyz"), ".mop"),
    UnreadFormat("a file of Q-Chem", _AS_XYZ, ".qcin .qcout", r"(?i:^\s*\$molecule\b)"),
    UnreadFormat("a Psi4 input", _AS_XYZ, "", r"^molecule\b[ \w]*\{"),
    UnreadFormat("a GAMESS input", _OPEN_BABEL("gamin", "xyz"), ".gamin", r"(?i:^ \$contrl .*=)"),
    UnreadFormat("a ChemDraw drawing", "save it as SDF, for `relax search`", ".cdx .cdxml"),
    UnreadFormat("Chemical Markup Language", _OPEN_BABEL("cml", "sdf"), ".cml .mrv", r"<cml\b"),
    UnreadFormat("a list of InChIs", _OPEN_BABEL("inchi", "smi"), ".inchi", r"\A\s*InChI=1"),
    UnreadFormat("a reaction", "save its molecules as SDF", ".rxn .rdf", r"\A\$(?:RXN|RDFILE)"),
    UnreadFormat("a spreadsheet", "save it as CSV, for `relax search`", ".xlsx .xls .ods"),
    UnreadFormat("a trajectory without elements", "save its frames as XYZ", ".dcd .xtc .trr"),
    UnreadFormat("an archive", "unpack it, and give the folder", ".zip .tar .tgz .7z"),
)


def refuse_unread_format(path: Path) -> None:
    """Raise if the file's name or its start shows it to be one of them."""
    suffix, start = uncompressed(path).suffix.lower(), read_start(path)
    for format in UNREAD_FORMATS:
        is_marked = format.mark is not None and re.search(format.mark, start, re.MULTILINE)
        if is_marked or suffix in format.suffixes.split():
            raise InputError(
                f"{path}: this is {format.name}, which cannot be read; {format.remedy}"
            )
