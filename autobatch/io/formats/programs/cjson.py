"""Avogadro's Chemical JSON."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from ase.io.cjson import read_cjson

from autobatch.core.structures import Structure
from autobatch.io.files.text import read_json_text
from autobatch.io.formats.programs.molecule import StatedMolecule
from autobatch.io.formats.structure_file import StructureFile


class CjsonFile(StructureFile):
    def read(self) -> Iterator[Structure]:
        try:
            document = json.loads(read_json_text(self.path))
            molecule = _molecule(document)
            for index, positions in enumerate(_conformers(document, molecule)):
                yield replace(replace(molecule, positions=positions).structure(), index=index)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._unreadable("this", error, " as Chemical JSON") from error


def _molecule(document: dict[str, Any]) -> StatedMolecule:
    listed, properties = document["atoms"], document.get("properties") or {}
    if sets := listed["coords"].get("3dSets"):
        listed["coords"].setdefault("3d", sets[0])
    atoms = next(read_cjson(io.StringIO(json.dumps(document))))
    molecule = StatedMolecule(atoms.numbers.tolist(), atoms.positions, atoms.cell[atoms.pbc])
    if vectors := document.get("unitCell", {}).get("cellVectors"):  # ASE turns the cell alone
        molecule.cell = np.reshape(vectors, (3, 3))
        if "3d" not in listed["coords"]:
            molecule.positions = atoms.get_scaled_positions(wrap=False) @ molecule.cell
    names = {"totalCharge": "charge", "totalSpinMultiplicity": "spin"}
    molecule.stated = [(names[key], value) for key, value in properties.items() if key in names]
    if "totalCharge" not in properties and any(listed.get("formalCharges") or ()):
        molecule.stated.append(("charge", sum(listed["formalCharges"])))
    if name := document.get("name"):
        molecule.info["name"] = name
    molecule.isotopes = {k: mass for k, mass in enumerate(listed.get("isotopes") or ()) if mass}
    if frozen := listed.get("frozen"):  # for each atom, or for each coordinate
        mask = np.broadcast_to(np.reshape(frozen, (len(atoms), -1)), (len(atoms), 3))
        molecule.fixed = {(atom, axis) for atom, axis in np.argwhere(mask).tolist()}
    for value, *held in document.get("constraints") or ():
        if not 2 <= len(held) <= 4:
            raise ValueError("a constraint must be a value and two to four atoms")
        molecule.hold([int(atom) for atom in held], float(value))
    return molecule


def _conformers(document: dict[str, Any], molecule: StatedMolecule) -> list[np.ndarray]:
    """The geometry on Avogadro's screen is one of the sets, unless it was edited since."""
    sets = document["atoms"]["coords"].get("3dSets") or ()
    conformers = [np.array(each, float).reshape(len(molecule.numbers), 3) for each in sets]
    shown = any(np.allclose(each, molecule.positions, rtol=0, atol=1e-5) for each in conformers)
    return conformers if shown else [molecule.positions, *conformers]
