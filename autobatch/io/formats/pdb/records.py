"""The records of a PDB or PDBQT file: ATOM and HETATM, and the REMARKs that hold our keys."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autobatch.chem.elements import ATOMIC_NUMBERS
from autobatch.io.files.text import real, split_before
from autobatch.io.formats.ligands import letters_of
from autobatch.io.keys.values import as_array, as_json

_AMINO_ACIDS = "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL"
_PROTONATION_STATES = "ASH CYM CYX GLH HID HIE HIP HSD HSE HSP LYN"
POLYMER = frozenset(f"{_AMINO_ACIDS} {_PROTONATION_STATES} A C G U DA DC DG DT".split())
"""In these residues the first letter of every name is the element."""
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_AUTODOCK_TYPES = {"A": "C", "OA": "O", "OS": "O", "NA": "N", "NS": "N", "SA": "S"}
_AUTODOCK_TYPES |= {"HD": "H", "HS": "H", "W": ""} | {f"CG{n}": "C" for n in range(10)}
_AUTODOCK = re.compile(r" *([-+]?\d\.\d{3,4}) +([A-Za-z]{1,2}\d?)")
_ELEMENT_AND_CHARGE = re.compile(r" *([A-Za-z]{0,2}) *(?:(\d?)([-+])(\d?)|0)?")
PREFIX = "REMARK 990 "
KEY, ARRAY, CELL, CONTINUED = "KEY ", "ARRAY ", "CELL ", "+"
_WIDTH = 80 - len(PREFIX) - len(CONTINUED)
type Tables = dict[str, dict[str, Any]]
"""There is a table each for `KEY`, `ARRAY` and `CELL`."""


class Atom(NamedTuple):
    serial: str
    name: str
    location: str
    """This is the letter of an alternate location."""
    residue: str
    chain: str
    residue_number: int
    position: tuple[float, ...]
    occupancy: float | None
    bfactor: float
    symbol: str
    """It is empty where only the name can tell."""
    charge: int
    partial_charge: float | None
    """Only a PDBQT file has one."""


def is_glue(line: str) -> bool:
    """Recognise AutoDock's pseudo-atoms, which close a ring that was opened for docking."""
    return bool(_AUTODOCK.fullmatch(line[66:]) and re.search(r" G\d$", line))


def parse_atom(line: str) -> Atom:
    if len(line) < 53:
        raise ValueError("the line ends before its coordinates do, which fill columns 31 to 54")
    try:
        position = tuple(real(line[start : start + 8]) for start in (30, 38, 46))
    except ValueError as error:
        raise ValueError(f"{error}; the coordinates must fill columns 31 to 54") from None
    name, residue, number = line[12:16].strip(), line[17:21].strip(), line[22:26].strip()
    if docked := _AUTODOCK.fullmatch(line[66:]):
        symbol, charge = _AUTODOCK_TYPES.get(docked[2], docked[2]).capitalize(), 0
    else:
        symbol, charge = _element_and_charge(line)
    if not ATOMIC_NUMBERS.get(symbol):
        symbol = _symbol_by_convention(name, residue)
    return Atom(
        line[6:11].strip(),
        name,
        line[16].strip(),
        residue,
        line[21].strip(),
        int(number) if re.fullmatch(r"-?[0-9]+", number) else 1,
        position,
        _optional(line[54:60]),
        _optional(line[60:66]) or 0.0,
        symbol,
        charge,
        float(docked[1]) if docked else None,
    )


def _optional(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _element_and_charge(line: str) -> tuple[str, int]:
    """Read columns 77 to 80. Some programs write them a column early or late."""
    early = re.fullmatch(r" [A-Z][a-z]", line[74:77])
    if not (found := _ELEMENT_AND_CHARGE.fullmatch(line[75 if early else 76 :])):
        return line[76:78].strip().capitalize(), 0
    symbol, before, sign, after = found.groups()
    return symbol.capitalize(), int(sign + (before or after or "1")) if sign else 0


def _symbol_by_convention(name: str, residue: str) -> str:
    letters = letters_of(name)
    if name == residue and name in _CHARMM_IONS:
        return _CHARMM_IONS[name]
    deuterium = letters == "D" or (letters[:1] == "D" and residue in POLYMER)
    return letters[:1] if deuterium or residue in POLYMER else ""


def arrays_of(atoms: Sequence[Atom]) -> dict[str, Any]:
    """Use ASE's names. The arrays that ASE lacks are there only if the file uses their columns."""
    columns: dict[str, list[Any]] = {
        "occupancy": [atom.occupancy for atom in atoms],
        "bfactor": [atom.bfactor for atom in atoms],
        "residuenames": [atom.residue for atom in atoms],
        "atomtypes": [atom.name for atom in atoms],
        "residuenumbers": [atom.residue_number for atom in atoms],
        "chains": [a.chain or "-" for a in atoms] if any(a.chain for a in atoms) else [],
        "partial_charges": [atom.partial_charge for atom in atoms],
    }
    return {name: np.array(each) for name, each in columns.items() if each and None not in each}


def format_atom(atom: Atom) -> str:
    # The name of a one-letter element begins a column later, unless it needs all four.
    name = atom.name if len(atom.symbol) == 2 or len(atom.name) == 4 else f" {atom.name}"
    charge = f"{abs(atom.charge)}{'+' if atom.charge > 0 else '-'}" if atom.charge else ""
    return (
        f"{'ATOM' if atom.residue in POLYMER else 'HETATM':6}{atom.serial:>5} {name:4} "
        f"{atom.residue.rjust(3):4}{atom.chain:1}{atom.residue_number:4}    "
        + "{:8.3f}{:8.3f}{:8.3f}".format(*atom.position)
        + f"{atom.occupancy:6.2f}{atom.bfactor:6.2f}{atom.symbol.upper():>12}{charge:2}"
    )


def is_ours(line: str) -> bool:
    return line.startswith(PREFIX) and line[len(PREFIX) :].startswith((KEY, ARRAY, CELL, CONTINUED))


def format_remarks(tables: Tables) -> Iterator[str]:
    for kind, table in tables.items():
        for name, value in table.items():
            text = kind + as_json({name: value}).removeprefix("_JSON ")[1:-1]
            yield PREFIX + text[:_WIDTH]
            for start in range(_WIDTH, len(text), _WIDTH):
                yield PREFIX + CONTINUED + text[start : start + _WIDTH]


def parse_remarks(lines: Iterable[str]) -> Tables:
    texts = (line.removeprefix(PREFIX) for line in lines)
    tables: Tables = {KEY: {}, ARRAY: {}, CELL: {}}
    for run in filter(None, split_before(texts, lambda text: not text.startswith(CONTINUED))):
        # A line may have lost the spaces at its end.
        entry = [text.removeprefix(CONTINUED).ljust(_WIDTH) for text in run]
        kind, _, text = "".join(entry).partition(" ")
        try:
            tables[kind + " "] |= {k: as_array(v) for k, v in json.loads(f"{{{text}}}").items()}
        except (KeyError, ValueError, RecursionError):
            raise ValueError(f"the remark {entry[0].strip()[:40]!r} is damaged") from None
    return tables
