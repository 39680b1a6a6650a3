"""The formats that go through ASE: its trajectories in and out, and whatever else it reads.

The second half looks for what its readers pass over. `programs/` reads the commonest files itself.
"""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import ase.io
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats
from ase.io.trajectory import TrajectoryWriter

from autobatch.chem.constraints.held import UNSUPPORTED
from autobatch.core.errors import InputError, one_line
from autobatch.core.keys import add_keys
from autobatch.core.provenance import Provenance
from autobatch.core.results import Record
from autobatch.core.stated_job import JobType, StatedJob
from autobatch.core.structures import Structure
from autobatch.io.atoms import as_read, take_unstored, to_atoms
from autobatch.io.files.text import as_laid_out, open_lines
from autobatch.io.formats.registry import refuse_unread_format
from autobatch.io.formats.structure_file import Keys, StructureFile
from autobatch.io.keys.conventions import DISORDERED, portable_data
from autobatch.io.keys.storable import (
    escaped_as_text,
    fits_ase_json,
    named_by_text,
    plain,
    take_unfit,
)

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


class AseFile(StructureFile):
    def read(self) -> Iterator[Structure]:
        if not self.path.stat().st_size:
            return
        name, index = self._ase_format(), 0
        try:
            images = ase.io.iread(
                str(self.path.absolute()), ":", name, do_not_split_by_at_sign=True
            )
            statements = _statements(self.path, name)
            while True:
                with warnings.catch_warnings(action="ignore"):
                    atoms = next(images, None)
                if atoms is None:
                    return
                yield _structure(index, atoms, statements)
                index += 1
        except Exception as error:
            raise InputError(
                f"{self.path}: structure {index} cannot be read as {name} ({one_line(error)})"
            ) from error

    def _ase_format(self) -> str:
        refuse_unread_format(self.path)
        return _format_of(self.path)


class TrajFile(AseFile):
    def _ase_format(self) -> str:
        return "traj"

    def write(self, records: Iterable[Record], job: Provenance, metadata: Keys) -> None:
        with TrajectoryWriter(str(self.path)) as trajectory:
            for record in records:
                atoms, structure = to_atoms(record, job), record.structure
                atoms.info = plain(atoms.info)
                for extras in (take_unstored(atoms, structure), portable_data(structure)):
                    add_keys(atoms.info, plain(extras))
                atoms.info |= escaped_as_text(take_unfit(atoms.info, fits_ase_json))
                trajectory.write(atoms)


def _format_of(path: Path) -> str:
    try:
        # Absolute, because ASE takes a name that begins with `mysql` for a server's address.
        name = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        name = ""
    except Exception as error:  # ASE decompresses by the suffix, which may be wrong
        raise InputError(f"{path}: the file cannot be read ({one_line(error)})") from error
    if name not in ioformats or not ioformats[name].can_read or "xyz" in name:
        raise InputError(
            f"{path}: this is not XYZ, SDF, PDB, MOL2, a file of Gaussian or ORCA, "
            "an ASE database or another format that ASE reads"
        )
    return str(name)


def _statements(path: Path, format: str) -> dict[str, list[str]]:
    """What ASE passes over, by the names of the groups in `_STATEMENTS`."""
    found: dict[str, dict[str, None]] = {}
    if format in _STATEMENTS:
        pattern = re.compile(_STATEMENTS[format], re.IGNORECASE)
        with open_lines(path) as lines:
            texts = (as_laid_out(line).replace("\xa0", " ") for line in lines)
            for match in (m for text in texts for m in pattern.finditer(text)):
                name = str(match.lastgroup)
                found.setdefault(name, {})[match[name]] = None
    return {name: list(texts) for name, texts in found.items()}


def _structure(index: int, atoms: Atoms, statements: dict[str, list[str]]) -> Structure:
    """If a file's charges or multiplicities differ, all its structures are rejected."""
    for unit in statements.get("unit", ()):
        raise ValueError(f"its coordinates are in {unit}, which ASE would take for ångström")
    atoms.info = named_by_text(atoms.info)
    if "constraint" in statements:
        atoms.info[UNSUPPORTED] = statements["constraint"][0]
    kind = next((kind for kind in JobType if kind in statements), None)
    atoms.info |= StatedJob(kind, next(iter(statements.get("solvent", ())), None)).as_keys()
    stated = [(name, text) for name, texts in statements.items() for text in texts]
    structure = as_read(index, atoms, stated=stated)
    structure.rejection = _disorder(atoms) or structure.rejection
    return structure


def _disorder(atoms: Atoms) -> str | None:
    """ASE keeps one element of a shared site, and every place of a disordered atom."""
    sites = atoms.info.get("occupancy")
    shares = (
        [s for site in sites.values() for s in site.values()] if isinstance(sites, dict) else []
    )
    partial = any(isinstance(share, float) and share < 0.999 for share in shares)
    return DISORDERED if partial else None
