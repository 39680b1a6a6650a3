"""The formats that chemists often have and that cannot be read, each with a way to convert it."""

import re
from pathlib import Path
from typing import NamedTuple

from autobatch.core.errors import InputError
from autobatch.io.files.text import read_start
from autobatch.io.formats.registry import uncompressed

_OPEN_BABEL = "convert it, as `obabel -i{} FILE -O out.{}` does".format
_AS_XYZ = "copy its atoms into an XYZ file, with charge= and spin= in the comment"


class UnreadFormat(NamedTuple):
    name: str
    remedy: str
    suffixes: str
    mark: str | None = None
    """A pattern that the start of such a file has."""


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
