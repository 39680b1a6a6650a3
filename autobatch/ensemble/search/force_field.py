"""RDKit's part of a search: geometries from the graph, and tidying them with a force field.

Only starts come from here. No energy or geometry of a result does.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from autobatch.core.structures import Floats

ITERATIONS, PULLING_ITERATIONS, TOLERANCE = 300, 40, 3e-3
LEEWAY, PULL = 5.0, 0.3
"""Degrees within which a restrained dihedral is free, and kcal/mol per square degree beyond."""
SCREENING = 8.0
"""The dielectric constant that stands in for a solvent."""
EMBEDDING_ATTEMPTS = 50
_ANILINE = Chem.MolFromSmarts("[NX3;!$(N[C,S]=[O,S,N]);!$(N=*)]-[c,$(C=C)]")


class Restraint(NamedTuple):
    atoms: tuple[int, ...]
    angle: float
    """rad."""


class ForceField:
    """MMFF94 where it has parameters, else UFF. Without either, geometries stay as they are."""

    def __init__(self, molecule: Chem.Mol, solvated: bool) -> None:
        self._molecule = molecule
        self._typed = typed = Chem.Mol(molecule)  # MMFF sets an aromaticity of its own
        typed.AddConformer(Chem.Conformer(typed.GetNumAtoms()))
        # MMFF94s flattens an aniline, whose two pyramids would then be one start.
        variant = "MMFF94" if molecule.HasSubstructMatch(_ANILINE) else "MMFF94s"
        radical = any(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())
        with rdBase.BlockLogs():
            mmff = (
                None if radical else rdForceFieldHelpers.MMFFGetMoleculeProperties(typed, variant)
            )
            self.name = "UFF" if rdForceFieldHelpers.UFFHasAllMoleculeParams(typed) else None
        self._build = partial(rdForceFieldHelpers.UFFGetMoleculeForceField, typed)
        if mmff is not None:
            mmff.SetMMFFDielectricConstant(SCREENING if solvated else 1.0)
            self.name = "MMFF"
            self._build = partial(rdForceFieldHelpers.MMFFGetMoleculeForceField, typed, mmff)

    def embedded(self, count: int, seed: int, plain: bool = False) -> list[Floats]:
        """By ETKDGv3. `plain` drops its knowledge of torsions, which some strained rings defy."""
        parameters: Any = rdDistGeom.EmbedParameters() if plain else rdDistGeom.ETKDGv3()
        parameters.useRandomCoords = plain
        parameters.randomSeed, parameters.maxIterations = seed, EMBEDDING_ATTEMPTS
        molecule = Chem.Mol(self._molecule)
        with rdBase.BlockLogs():
            rdDistGeom.EmbedMultipleConfs(molecule, count, parameters)
        return [conformer.GetPositions() for conformer in molecule.GetConformers()]

    def relaxed(
        self, positions: Floats, restraints: Sequence[Restraint] = (), iterations: int = ITERATIONS
    ) -> tuple[Floats, float]:
        """With the energy in kcal/mol."""
        if self.name is None or len(positions) < 2:
            return positions, 0.0
        conformer = self._typed.GetConformer()
        conformer.SetPositions(np.ascontiguousarray(positions))
        with rdBase.BlockLogs():
            field = self._build()
        restrain = getattr(field, f"{self.name}AddTorsionConstraint")
        for atoms, angle in restraints:
            degrees = float(np.clip((np.degrees(angle) + 180) % 360 - 180, -179, 179))
            low, high = max(degrees - LEEWAY, -180), min(degrees + LEEWAY, 180)
            restrain(*map(int, atoms), False, low, high, PULL)
        field.Initialize()
        field.Minimize(iterations, TOLERANCE)
        return conformer.GetPositions(), field.CalcEnergy()
