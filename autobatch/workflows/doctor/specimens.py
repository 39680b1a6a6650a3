"""The structures that the doctor evaluates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from autobatch.chem.graph.rdkit_atoms import numbers_of
from autobatch.core.batch import Batch
from autobatch.core.structures import Structure
from autobatch.io.atoms import from_atoms

SMALL_MOLECULES = ("H2O", "NH3", "CH4", "H2CO", "CH3OH", "CH3CH2OH")


def specimen(name: str) -> Atoms:
    """Known answers belong to these very geometries."""
    if name == "ethanol":
        return molecule("CH3CH2OH")
    if name == "lidocaine":
        return _embedded("CCN(CC)CC(=O)Nc1c(C)cccc1C").copy()
    copper = bulk("Cu", "fcc", a=3.58, cubic=True)
    if name == "copper supercell":
        copper = copper.repeat(2)
    copper.rattle({"copper": 0.0, "rattled copper": 0.5, "copper supercell": 0.1}[name], seed=42)
    return copper


@cache
def _embedded(smiles: str) -> Atoms:
    graph = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(graph, randomSeed=1)
    return Atoms(numbers=numbers_of(graph), positions=graph.GetConformer().GetPositions())


def structures(names: Sequence[str]) -> list[Structure]:
    return [from_atoms(index, specimen(name)) for index, name in enumerate(names)]


def batch_of(names: Sequence[str], device: torch.device, stress: bool = False) -> Batch:
    batch = Batch.of(structures(names), device)
    return replace(batch, strained=batch.periodic & stress)


def copies(name: str, count: int) -> list[Structure]:
    (original,) = structures([name])
    return [Structure(index, original.numbers, original.positions) for index in range(count)]


def small_molecules() -> list[Structure]:
    """Each a little off its minimum."""
    rng, found = np.random.default_rng(0), []
    for index, atoms in enumerate(map(molecule, SMALL_MOLECULES)):
        atoms.rattle(0.02, rng=rng)
        found.append(from_atoms(index, atoms))
    return found
