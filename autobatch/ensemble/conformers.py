"""What makes two results comparable: the molecule, its shape, and the source of its energy."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from ase import units

from autobatch.chem.bonds import find_bonds
from autobatch.chem.isotopes import mass_numbers
from autobatch.chem.molecules import Constitution, Molecule
from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import JOB
from autobatch.core.results import Record
from autobatch.core.structures import Floats
from autobatch.ensemble.constraint_signatures import ConstraintSignature


class Conformer(NamedTuple):
    """What a record is compared by."""

    identity: bytes
    """Equal for the same bonds, isotopes, configuration, charge and spin."""
    shape: Floats
    constraints: ConstraintSignature
    constitution: Constitution | None = None
    smiles: str | None = None
    achiral: bool = False
    unperceived: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record) -> Self:
        structure, positions = record.structure, record.positions
        numbers, isotopes = structure.numbers, mass_numbers(structure)
        state = structure.charge, structure.spin
        if structure.periodic:
            shape = np.vstack([record.cell * structure.pbc[:, None], positions])
            atoms = numbers.tobytes(), isotopes.tobytes(), structure.pbc.tobytes()
            constraints = ConstraintSignature.of(structure, numbers)
            return cls(fingerprint(*atoms, *state), shape, constraints)
        bonds = find_bonds(numbers, positions)
        constitution, order = Molecule.of(numbers, bonds, structure.charge or 0, isotopes)
        isomer = constitution.stereoisomer(positions[order])
        shape = positions[order[constitution.rmsd_atoms]]
        return cls(
            fingerprint(isomer.identity, *state),
            shape - shape.mean(axis=0),
            ConstraintSignature.of(structure, constitution.classes[order.argsort()]),
            constitution,
            isomer.smiles,
            isomer.achiral,
            isomer.unperceived,
        )


class LevelOfTheory(NamedTuple):
    """All that decides the zero and the scale of an energy."""

    name: str
    """The model with its dispersion and solvent, then its files and the pressure."""
    pressure: float
    """GPa."""

    @staticmethod
    def of(record: Record, source: Path) -> "LevelOfTheory":
        return _level(str(record.outcome.keys[JOB]), source, record.structure.periodic)

    def enthalpy(self, record: Record) -> float:
        """eV. Without pressure, and for a molecule, that is the energy."""
        squeezed = self.pressure and record.structure.pbc.all()
        volume = abs(np.linalg.det(record.cell)) if squeezed else 0.0
        return float((record.outcome.energy or 0.0) + self.pressure * units.GPa * volume)


@lru_cache(maxsize=64)
def _level(job: str, source: Path, periodic: bool) -> LevelOfTheory:
    provenance = Provenance.parse(job, source)
    facts = provenance.facts if provenance else {}
    pressure = float(facts.get("pressure", 0)) if periodic else 0.0
    parts = [f"{name} {facts[name]}" for name in ("weights", "module") if name in facts]
    parts += [f"enthalpy at {pressure:g} GPa"] if pressure else []
    return LevelOfTheory(", ".join([facts.get("model", job), *parts]), pressure)


def fingerprint(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
