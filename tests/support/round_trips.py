"""Structures on their way into and out of files."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from samples import copper, rattled, slab

from autobatch.chem.checks import inputs as checks
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.settings import Settings
from autobatch.io.inputs import Input
from autobatch.io.journal import Journal
from autobatch.io.journal.keys import StartKey, StudyKey
from autobatch.io.journal.rows import to_record
from autobatch.io.outputs import write_output
from autobatch.potentials.models import choose_model

JOB = Provenance({"input": "0", "model": "toy"}, count=1)
WATER = "O 0 0 0.1\nH 0 0.76 -0.5\nH 0 -0.76 -0.5\n"


def read(content):
    return read_as("in.xyz", content)


def evaluated(structure):
    forces = np.arange(3.0 * len(structure)).reshape(-1, 3)
    outcome = Outcome(Status.CONVERGED, None, 7, structure.positions + 1, -1.5, forces, 0.004)
    return Record(structure, outcome)


def through_journal(records, name):
    """The way every result goes."""
    journal = Journal(Path(f"{name}.journal"))
    journal.add((StartKey(StudyKey(r.structure.index, "")), r) for r in records)
    write_output(Path(name), map(to_record, journal.rows()), JOB, {})
    journal.close()
    journal.path.unlink()
    return list(Input(Path(name)))


def varied():
    dressed = rattled("CH3OH")
    dressed.info = {"name": "wood alcohol", "rank": 3, "score": 1e-7, "kept": True, "charge": 0}
    dressed.info |= {"vector": np.array([1.5, 2.5]), "matrix": np.eye(2), "nested": {"a": [1, "b"]}}
    dressed.set_tags(range(6))
    dressed.new_array("site", np.array(list("abcdef")))
    dressed.new_array("weights", np.linspace(0, 1, 12).reshape(6, 2))
    dressed.set_constraint(FixAtoms([0, 2]))
    held = slab()
    held.set_constraint(FixCartesian([1, 3], mask=(True, False, True)))
    return [dressed, copper(), held]


def read_as(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Input(Path(name)))


def as_atoms(structure):
    return Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc)


def checked(structure, **options):
    settings = Settings.of({"model": "gfn2-xtb", "ignore_charge": True} | options)
    return next(checks.checked([structure], choose_model(settings), settings))


def held(structure, **options):
    """After the checks: the frozen axes by atom, and the values in Å or degrees by their atoms.
    Atoms count from 1."""
    assert checked(structure, **options).rejection is None
    fixed = () if structure.fixed is None else structure.fixed
    found = {k: "".join(np.array([*"xyz"])[row]) for k, row in enumerate(fixed, 1) if row.any()}
    for atoms, value in structure.fixed_internals:
        named = tuple(atom + 1 for atom in min(atoms, atoms[::-1]))
        found[named] = round(value if len(atoms) == 2 else np.degrees(value), 2)
    return found
