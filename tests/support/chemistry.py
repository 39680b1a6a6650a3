"""Molecules built by RDKit, whose bonds and configurations are therefore known beforehand."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem, rdMolTransforms
from scipy.spatial.transform import Rotation

from autobatch.chem.elements import set_isotopes
from autobatch.chem.units import KCAL
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import Structure
from autobatch.io.outputs import write_output

JOB = "1;input:0;model:gfn2-xtb;fmax:0.01"


@cache
def embedded(smiles, seed=1):
    """Shared between tests, so copy it before changing it."""
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    assert AllChem.EmbedMolecule(molecule, randomSeed=seed, useRandomCoords=True) == 0
    AllChem.MMFFOptimizeMolecule(molecule, maxIters=300)
    return molecule


def twisted(molecule, atoms, degrees):
    """A copy with that dihedral."""
    molecule = Chem.Mol(molecule)
    rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *atoms, degrees)
    return molecule


def structure_of(molecule, **more):
    molecule = embedded(molecule) if isinstance(molecule, str) else molecule
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
    charge = Chem.GetFormalCharge(molecule)
    state = {"charge": charge, "spin": 1 + int(numbers.sum() - charge) % 2}
    structure = Structure(0, numbers, molecule.GetConformer().GetPositions(), **(state | more))
    set_isotopes(structure, np.array([atom.GetIsotope() for atom in molecule.GetAtoms()]))
    return structure


def result(molecule, kcal=0.0, job=JOB, flags=(), **info):
    """A converged record, as it is read back from an output."""
    structure = molecule if isinstance(molecule, Structure) else structure_of(molecule)
    structure.info |= info
    keys = {"relax_job": job, "relax_model": job.split("model:")[1].split(";")[0]}
    outcome = Outcome(Status.CONVERGED, None, 10, structure.positions, kcal * KCAL - 100)
    outcome.forces, outcome.fmax = np.zeros_like(structure.positions), 0.0
    outcome.flags, outcome.keys = flags, keys
    return Record(structure, outcome)


def disguised(molecule, seed, noise=0.0, mirror=False):
    """The same structure with its atoms in another order, turned and moved."""
    structure = molecule if isinstance(molecule, Structure) else structure_of(molecule)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(structure))
    positions = structure.positions + rng.normal(scale=noise, size=(len(structure), 3))
    positions = Rotation.random(rng=rng).apply(-positions if mirror else positions)
    moved = positions[order] + rng.normal(size=3)
    arrays = {name: values[order] for name, values in structure.arrays.items()}
    state = {"charge": structure.charge, "spin": structure.spin}
    return Structure(0, structure.numbers[order], moved, arrays=arrays, **state)


def saved(name, records):
    numbered = (Record(replace(s, index=k), outcome) for k, (s, outcome) in enumerate(records))
    write_output(Path(name), numbered, Provenance.parse(JOB, name), {})
    return name


def column(frames, name):
    return [frame.info.get(f"relax_{name}") for frame in frames]
