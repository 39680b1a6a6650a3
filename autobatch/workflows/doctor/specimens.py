"""The structures that the doctor evaluates."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from ase import Atoms
from ase.build import bulk, molecule
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from autobatch.chem.graph.rdkit_atoms import numbers_of
from autobatch.core.structures import Structure
from autobatch.device.batch import Batch
from autobatch.io.atoms import from_atoms


def specimen(name: str) -> Atoms:
    """Known answers belong to these very geometries."""
    if name == "ethanol":
        return molecule("CH3CH2OH")
    if name == "lidocaine":
        graph = Chem.AddHs(Chem.MolFromSmiles("CCN(CC)CC(=O)Nc1c(C)cccc1C"))
        rdDistGeom.EmbedMolecule(graph, randomSeed=1)
        return Atoms(numbers=numbers_of(graph), positions=graph.GetConformer().GetPositions())
    copper = bulk("Cu", "fcc", a=3.58, cubic=True)
    if name == "copper supercell":
        copper = copper.repeat(2)
    copper.rattle({"copper": 0.0, "rattled copper": 0.5, "copper supercell": 0.1}[name], seed=42)
    return copper


def structure_of(name: str) -> Structure:
    return replace(from_atoms(0, specimen(name)), charge=0, spin=1)


def batch_of(names: Sequence[str], device: torch.device, stress: bool = False) -> Batch:
    batch = Batch.of([structure_of(name) for name in names], device)
    return replace(batch, strained=batch.periodic & stress)
