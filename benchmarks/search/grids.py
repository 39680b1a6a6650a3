"""Whether a search finds every minimum within its window that an exhaustive grid finds.

python -m benchmarks.search.grids

A chain's grid has each torsion at 60°, 95° and 180°, on both sides. A ring's has its atoms at
three heights above its plane, in all ways that differ by more than a turn or a reflection.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from ase import Atoms
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers, rdMolTransforms

import autobatch
from autobatch.studies.search.options import WINDOW
from benchmarks.search.logged import FOLDER, XTB, search
from benchmarks.search.matching import Minimum, distinct

ANGLES, HEIGHTS = (60, 95, 180, -95, -60), (-0.5, 0.0, 0.5)
MOLECULES = {
    "pentane": "C" * 5,
    "hexane": "C" * 6,
    "cyclohexane": "C1CCCCC1",
    "cyclooctane": "C1CCCCCCC1",
}


def chain_grid(smiles: str) -> Iterator[Chem.Mol]:
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    rdForceFieldHelpers.MMFFOptimizeMolecule(molecule)
    for angles in product(ANGLES, repeat=len(smiles) - 3):
        mirrored = tuple(180 if angle == 180 else -angle for angle in angles)
        if angles == max(angles, angles[::-1], mirrored, mirrored[::-1]):
            for k, angle in enumerate(angles):
                rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *range(k, k + 4), angle)
            yield Chem.Mol(molecule)


def ring_grid(smiles: str) -> Iterator[Chem.Mol]:
    """Tidied with MMFF, and then one for each energy."""
    size, seen = smiles.count("C"), set()
    turns, radius = np.arange(size) * 2 * np.pi / size, 0.72 / np.sin(np.pi / size)
    for heights in map(np.array, product(HEIGHTS, repeat=size)):
        sides = (heights, -heights, heights[::-1], -heights[::-1])
        if tuple(heights) != max(tuple(np.roll(side, k)) for side in sides for k in range(size)):
            continue
        molecule, conformer = Chem.MolFromSmiles(smiles), Chem.Conformer(size)
        conformer.SetPositions(
            np.column_stack([radius * np.cos(turns), radius * np.sin(turns), heights])
        )
        molecule.AddConformer(conformer)
        molecule = Chem.AddHs(molecule, addCoords=True)
        ((_, energy),) = rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(molecule, maxIters=500)
        if round(energy, 2) not in seen:
            seen.add(round(energy, 2))
            yield molecule


def grid_minima(smiles: str) -> list[Minimum]:
    starts = [
        Atoms([atom.GetAtomicNum() for atom in m.GetAtoms()], m.GetConformer().GetPositions())
        for m in (ring_grid if "1" in smiles else chain_grid)(smiles)
    ]
    for atoms in starts:
        atoms.rattle(0.02)
    results = autobatch.relax(starts, fmax=0.002, **XTB)
    minima = distinct(
        Minimum.of(a)
        for a in results
        if a.info["relax_status"] == "converged" and "relax_flags" not in a.info
    )
    return [minimum for minimum in minima if minimum.energy < minima[0].energy + WINDOW]


def main() -> None:
    for name, smiles in MOLECULES.items():
        results, _ = search(smiles, FOLDER / f"{name}.xyz", XTB)
        found, grid = list(map(Minimum.of, results)), grid_minima(smiles)
        missed = [f"{m.energy - grid[0].energy:.2f}" for m in grid if not m.is_among(found)]
        print(
            f"{name}: {len(found)} conformers in {results[0].info['relax_total_evaluations']} "
            f"evaluations; the grid has {len(grid)}; missed: {' '.join(missed) or 'none'}",
            flush=True,
        )


if __name__ == "__main__":
    main()
