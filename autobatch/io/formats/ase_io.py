"""The formats that go through ASE: its trajectories in and out, and whatever else it reads."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import ase.io
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats
from ase.io.trajectory import TrajectoryWriter

from autobatch.chem.constraints.held import UNSUPPORTED
from autobatch.core.errors import InputError, ordinal
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.structures import Structure
from autobatch.io.atoms import as_read, take_unstored, to_atoms
from autobatch.io.files.text import as_laid_out, numbered, read_start
from autobatch.io.formats.structure_file import Keys, StructureFile
from autobatch.io.keys.conventions import DISORDERED, portable_data
from autobatch.io.keys.stated_job import JobType, StatedJob
from autobatch.io.keys.values import escaped_for_ase, joined, plain

_STATEMENTS = {
    "nwchem-in": r"(?:^|;)\s*(?:charge +(?P<charge>[-+]?\d+)"
    r"|mult +(?P<spin>\d+)|(?P<mult>singlet|doublet|triplet|quartet|quintet|sextet)\b"
    r"|(?P<constraint>(?:fix +atom|spring +bond|set +geometry:actlist).*|[^#]*\bconstant\b)"
    r"|task +\w+ +(?:(?P<transition_state>saddle)|(?P<reaction_path>neb|string|mepgs))\b"
    r"|(?P<solvent>cosmo)\s*(?:$|;)"
    r"|geometry\b.*\b(?P<unit>au|atomic|bohrs?|nm|nanometers|pm|picometers)\b)",
    "nwchem-out": r"^ +(?:Charge +: +(?P<charge>-?\d+)$|Spin multiplicity: +(?P<spin>\d+)"
    r"|(?P<transition_state>Transition State Search)|(?P<solvent>COSMO) solvation)",
    "gamess-us-out": r"^ CHARGE OF MOLECULE += +(?P<charge>-?\d+)"
    r"|^ SPIN MULTIPLICITY += +(?P<spin>\d+)"
    r"|\bRUNTYP=(?:(?P<transition_state>SADPOINT)|(?P<reaction_path>IRC))\b"
    r"|^ INPUT CARD> +\$(?P<solvent>PCM|COSGMS)\b",
    "espresso-in": r"^[^!#]*\btot_charge *= *(?P<charge>[-+]?\d+\.?\d*)"
    r"|^ *(?P<constraint>constraints)\b",
}
"""The readers of what ASE passes over. `programs/` reads the commonest files without ASE."""
_REMEDIES = {
    r"\bs_m_m2io_version\b|^f_m_ct\s*\{": "Maestro's format; use `structconvert FILE out.sdf`",
    r"^_atom_site\.(?:group_PDB|label_comp_id)|^_entity_poly\.|^_pdbx_database_status\.": (
        "a macromolecular mmCIF file; use `gemmi convert FILE out.pdb`, and add any hydrogens"
    ),
    r"^_chem_comp(?:_atom)?\.": "a chemical component of the wwPDB; download it as SDF instead",
    r"(?i:^\s*\$molecule\b|^ \$contrl .*=)|^molecule\b[ \w]*\{|\| +x T B +\|": (
        "of Q-Chem, Psi4, GAMESS or xtb; give its atoms as XYZ, with charge= and spin="
    ),
    r"\A[T\0]{4}CORD": "a trajectory without elements; save its frames as XYZ",
}
"""ASE would take these files for others by their suffixes."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


class AseFile(StructureFile):
    def read(self) -> Iterator[Structure]:
        if not self.path.stat().st_size:
            return
        format, index = self._ase_format(), 0
        try:
            lines = _plain_lines(self.path) if format in _STATEMENTS else []
            source = io.StringIO("".join(lines)) if lines else str(self.path.absolute())
            images = ase.io.iread(source, ":", format, do_not_split_by_at_sign=True)
            statements = _statements(lines, format)
            for index in count():
                with warnings.catch_warnings(action="ignore"):
                    if (atoms := next(images, None)) is None:
                        return
                yield _structure(index, atoms, statements)
        except Exception as error:
            which = f"the {ordinal(index + 1)} structure"
            raise self._unreadable(which, error, f" as {format}") from error

    def _ase_format(self) -> str:
        for mark, remedy in _REMEDIES.items():
            if re.search(mark, read_start(self.path), re.MULTILINE):
                raise InputError(f"{self.path}: this cannot be read, as it is {remedy}")
        try:
            # Absolute, because ASE takes a name that begins with `mysql` for a server's address.
            name = str(filetype(str(self.path.absolute())))
        except UnknownFileTypeError:
            name = ""
        except Exception as error:  # ASE decompresses by the suffix, which may be wrong
            raise self._unreadable("the file", error) from error
        if name not in ioformats or not ioformats[name].can_read or "xyz" in name:
            raise InputError(
                f"{self.path}: this is not XYZ, SDF, PDB, MOL2, a file of Gaussian or ORCA, "
                "or a format that ASE reads; convert it, as `obabel FILE -O out.sdf` does, "
                "or give the job's log in place of a checkpoint"
            )
        return name


class TrajFile(AseFile):
    def _ase_format(self) -> str:
        return "traj"

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        with TrajectoryWriter(str(self.path)) as trajectory:
            for record in records:
                atoms, structure = to_atoms(record, job), record.structure
                tables = atoms.info, take_unstored(atoms), portable_data(structure)
                atoms.info = joined(*map(plain, tables))
                atoms.info |= escaped_for_ase(atoms.info)
                trajectory.write(atoms)


def _plain_lines(path: Path) -> list[str]:
    """Strip the trailing blanks and a terminal's colours, over which ASE's patterns stumble."""
    lines = (as_laid_out(_COLOUR.sub("", line.text)) for line in numbered(path))
    return [text.replace("\xa0", " ").rstrip() + "\n" for text in lines]


def _statements(lines: list[str], format: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in lines:
        for match in re.finditer(_STATEMENTS[format], line, re.IGNORECASE):
            found.setdefault(name := str(match.lastgroup), []).append(match[name])
    return found


def _structure(index: int, atoms: Atoms, statements: dict[str, list[str]]) -> Structure:
    """If a file's charges or multiplicities differ, all its structures are rejected."""
    if units := statements.get("unit"):
        raise ValueError(f"its coordinates are in {units[0]}, which ASE would take for ångström")
    atoms.info = joined(atoms.info)
    if "constraint" in statements:
        atoms.info[UNSUPPORTED] = statements["constraint"][0]
    kind = next((kind for kind in JobType if kind in statements), None)
    atoms.info |= StatedJob(kind, next(iter(statements.get("solvent", ())), None)).as_keys()
    stated = [(name, text) for name, texts in statements.items() for text in texts]
    structure = as_read(index, atoms, stated=stated)
    # ASE keeps one element of a shared site, and every place of a disordered atom.
    sites = atoms.info.get("occupancy")
    shares = (
        [s for site in sites.values() for s in site.values()] if isinstance(sites, dict) else []
    )
    if any(isinstance(share, float) and share < 0.999 for share in shares):
        structure.rejection = DISORDERED
    return structure
