"""Which configurations at the corners of a cage can exist. Its bonds alone do not tell."""

from contextlib import suppress

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdForceFieldHelpers

from autobatch.chem.geometry.embedding import embedded
from autobatch.chem.graph.bonds import fragments
from autobatch.core.structures import Floats

TRIES = 3


def cages(molecule: Chem.Mol) -> list[set[int]]:
    """The atoms with three ring bonds or more, for each bridged system of at least three rings."""
    rings = list(map(set, molecule.GetRingInfo().AtomRings()))
    bridged = {min(a & b) for a in rings for b in rings if a is not b and len(a & b) > 2}
    if not bridged:
        return []
    in_rings = [bond for bond in molecule.GetBonds() if bond.IsInRing()]
    pairs = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in in_rings]).T
    system = fragments(pairs, molecule.GetNumAtoms())
    ring_bonds = np.bincount(pairs.ravel(), minlength=len(system))
    systems = (system == label for label in sorted(set(system[list(bridged)].tolist())))
    return [
        set(np.flatnonzero(inside & (ring_bonds > 2)).tolist())
        for inside in systems
        if ring_bonds[inside].sum() // 2 - inside.sum() + 1 >= 3
    ]


def tidied_geometries(molecule: Chem.Mol) -> list[tuple[Floats, float]]:
    """A few, with UFF's energy in kcal/mol. An impossible centre inverts, or is very strained."""
    found, copy = [], Chem.Mol(molecule)
    copy.AddConformer(Chem.Conformer(copy.GetNumAtoms()))
    for positions in embedded(molecule, TRIES, 1, plain=True):
        copy.GetConformer().SetPositions(positions)
        with rdBase.BlockLogs(), suppress(RuntimeError):  # it has no terms for some atoms
            field = rdForceFieldHelpers.UFFGetMoleculeForceField(copy)
            field.Minimize()
            found.append((copy.GetConformer().GetPositions(), field.CalcEnergy()))
    return found
