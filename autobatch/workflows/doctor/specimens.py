"""The doctor's test structures, and how far a model is from its maker's answers for them."""

from dataclasses import replace
from typing import Any

from ase import Atoms
from ase.build import bulk, molecule
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from autobatch.chem.graph.rdkit_atoms import numbers_of
from autobatch.core.events import drained
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch
from autobatch.engine.local import LocalEngine
from autobatch.io.atoms import from_atoms
from autobatch.potentials.terms import Sum


def specimen(name: str) -> Atoms:
    """Known answers belong to these very geometries."""
    if name == "ethanol":
        return molecule("CH3CH2OH")
    if name == "lidocaine":
        graph = Chem.AddHs(Chem.MolFromSmiles("CCN(CC)CC(=O)Nc1c(C)cccc1C"))
        rdDistGeom.EmbedMolecule(graph, randomSeed=1)
        return Atoms(numbers=numbers_of(graph), positions=graph.GetConformer().GetPositions())
    copper = bulk("Cu", "fcc", a=3.58, cubic=True).repeat(2 if name == "copper supercell" else 1)
    copper.rattle({"copper": 0.0, "rattled copper": 0.5, "copper supercell": 0.1}[name], seed=42)
    return copper


def structure_of(name: str) -> Structure:
    return replace(from_atoms(0, specimen(name)), charge=0, spin=1)


def missed_answers(engine: LocalEngine) -> list[str]:
    """The tolerances are ten times orb-models' own, which are for one CPU and one code."""
    whole, misses = drained(engine.load()).potential, []
    bare = whole.base if isinstance(whole, Sum) else whole
    for name, energy, force, stress in engine.model.answers:
        if set((structure := structure_of(name)).numbers) - engine.model.elements:
            return ["it lacks elements that the published model has"]
        batch = Batch.of([structure], engine.device)
        found = bare(replace(batch, strained=batch.periodic & (stress is not None)))
        if not (gap := abs(float(found.energies[0]) - energy)) <= 1e-3:
            misses.append(f"the energy of {name} is off by {gap:.2g} eV")
        if force and not (gap := abs(found.forces[0].cpu().numpy() - force).max()) <= 1e-3:
            misses.append(f"the force of {name} is off by {gap:.2g} eV/Å")
        stresses: Any = found.stresses
        if stress and not (gap := abs(float(stresses[0, 0, 0]) - stress)) <= 1e-4:
            misses.append(f"the stress of {name} is off by {gap:.2g} eV/Å³")
    return misses
