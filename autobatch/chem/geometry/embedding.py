"""Geometries from a molecule's graph, by RDKit's distance geometry.

RDKit takes over SIGINT while it embeds, and then returns fewer geometries as if nothing had
happened. So the command and the processes that prepare starts keep that signal blocked.
"""

from itertools import combinations, permutations
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom

from autobatch.chem.graph.rdkit_atoms import graph_of
from autobatch.core.structures import Floats

ATTEMPTS, FEWEST_ATTEMPTS = 50, 10
LARGE = 100
"""Atoms. Above this, RDKit's usual first guess seldom succeeds, and the attempts are fewer."""
LONGER_IF_AXIAL, LEEWAY = 0.1, 0.04
"""Å, for a bond opposite another, and for any distance within a polyhedron."""

_X, _Y, _Z = np.eye(3)
_BIPYRAMID = np.array([_Z, -_Z, _X, *(-_X / 2 + side * _Y * 0.75**0.5 for side in (1, -1))])
POLYHEDRA = {5: _BIPYRAMID, 6: np.array([_X, -_X, _Y, -_Y, _Z, -_Z])}
"""The shapes, by the number of ligands and lone pairs. Lone pairs take the last corners."""
_STATED = (Chem.ChiralType.CHI_TRIGONALBIPYRAMIDAL, Chem.ChiralType.CHI_OCTAHEDRAL)
_APICOPHILICITY = {9: 5, 8: 4, 17: 4, 35: 3, 7: 3, 53: 2, 16: 2, 1: 1}
"""The liking for an axial place, by atomic number. It follows electronegativity; carbon has 0."""


def share_of_effort(molecule: Chem.Mol) -> float:
    """An embedding's time grows with the square of the atoms, so a large molecule gets fewer."""
    return float(min(LARGE / molecule.GetNumAtoms(), 1) ** 2)


def is_hypervalent(atom: Chem.Atom) -> bool:
    return _corners(atom) in POLYHEDRA and atom.GetDegree() > 1


def embedded(molecule: Chem.Mol, count: int, seed: int, plain: bool = False) -> list[Floats]:
    """Make up to `count` geometries by ETKDGv3. A `plain` one does without its torsions and its
    tests of the centres, which strained rings defy."""
    centres = [
        atom
        for atom in molecule.GetAtoms()
        if is_hypervalent(atom) and not (atom.GetChiralTag() in _STATED and atom.GetDegree() > 4)
    ]
    if not centres:
        return _embedded(molecule, count, seed, plain, {})
    choices = {atom.GetIdx(): _arrangements(atom) for atom in centres}
    found = []
    for turn in range(seed, seed + count):
        shapes = {centre: each[turn % len(each)] for centre, each in choices.items()}
        found += _embedded(molecule, 1, 1000 * seed % 2**30 + turn, plain, shapes)
    return found


def _embedded(
    molecule: Chem.Mol, count: int, seed: int, plain: bool, shapes: dict[int, Floats]
) -> list[Floats]:
    parameters: Any = rdDistGeom.EmbedParameters() if plain else rdDistGeom.ETKDGv3()
    parameters.useRandomCoords = plain or bool(shapes) or molecule.GetNumAtoms() > LARGE
    parameters.enforceChirality, parameters.randomSeed = not plain, seed
    parameters.maxIterations = max(round(ATTEMPTS * share_of_effort(molecule)), FEWEST_ATTEMPTS)
    copy = Chem.Mol(molecule)
    with rdBase.BlockLogs():
        caged = [atom for atom in copy.GetAtoms() if plain and _may_be_inverted(atom)]
        if shapes or caged:
            parameters.SetBoundsMat(_bounds(copy, shapes, [atom.GetIdx() for atom in caged]))
        for atom in caged:  # RDKit demands of carbon that it lies within its four neighbours
            atom.SetAtomicNum(14)
            if atom.IsInRingSize(3):
                atom.SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
        rdDistGeom.EmbedMultipleConfs(copy, count, parameters)
    return [conformer.GetPositions() for conformer in copy.GetConformers()]


def _may_be_inverted(atom: Chem.Atom) -> bool:
    """Say whether all four bonds may point to one side, as in a propellane or a fenestrane."""
    return sum(bond.IsInRing() for bond in atom.GetBonds()) == atom.GetDegree() == 4


def _bounds(molecule: Chem.Mol, shapes: dict[int, Floats], loose: list[int]) -> Floats:
    """Return RDKit's bounds, with the upper ones above the diagonal. `shapes` has the directions of
    some atoms' bonds, and the angles at the `loose` atoms are left open."""
    bounds: Floats = rdDistGeom.GetMoleculeBoundsMatrix(molecule, doTriangleSmoothing=False)
    upper, lower = np.triu(bounds) + np.triu(bounds).T, np.tril(bounds) + np.tril(bounds).T
    steps = Chem.GetDistanceMatrix(molecule)
    for centre in [*shapes, *loose]:
        across = (steps > 1) & (steps[centre, :, None] + steps[centre] == steps)
        across[centre], across[:, centre] = False, False
        upper[across] = 1000
        lower[across] = np.minimum(lower, np.where(steps > 2, 2.4, 1.8))[across]
    for centre, directions in shapes.items():
        atoms = [centre, *graph_of(molecule).neighbours[centre]]
        lengths = (upper + lower)[centre, atoms[1:]] / 2 + LONGER_IF_AXIAL * _are_axial(directions)
        points = np.vstack([np.zeros(3), lengths[:, None] * directions])
        ideal = np.linalg.norm(points[:, None] - points, axis=2)
        upper[np.ix_(atoms, atoms)], lower[np.ix_(atoms, atoms)] = ideal + LEEWAY, ideal - LEEWAY
    return np.triu(upper, 1) + np.tril(lower, -1)


def _corners(atom: Chem.Atom) -> int:
    """Count its ligands and lone pairs."""
    outer = Chem.GetPeriodicTable().GetNOuterElecs(atom.GetAtomicNum())
    unshared = outer - atom.GetFormalCharge() - atom.GetTotalValence()
    return int(atom.GetDegree() + max(unshared, 0) // 2)


def _arrangements(atom: Chem.Atom) -> list[Floats]:
    """List the likeliest directions of its bonds: a small ring spans a right angle, and the most
    electronegative ligands lie opposite each other."""
    molecule, ligands = atom.GetOwningMol(), list(atom.GetNeighbors())
    rings = [set(ring) for ring in molecule.GetRingInfo().AtomRings() if len(ring) < 7]
    chelates = [
        (a, b)
        for a, b in combinations(range(len(ligands)), 2)
        if any({atom.GetIdx(), ligands[a].GetIdx(), ligands[b].GetIdx()} <= r for r in rings)
    ]
    pulls = np.array([_apicophilicity(atom, ligand) for ligand in ligands])
    found: dict[bytes, tuple[tuple[int, int], Floats]] = {}
    for order in permutations(POLYHEDRA[_corners(atom)][: len(ligands)]):
        cosines = ((directions := np.array(order)) @ directions.T).round(1) + 0
        strained = sum(cosines[pair] != 0 for pair in chelates)
        found[cosines.tobytes()] = (strained, -int(pulls @ _are_axial(directions))), directions
    best = min(rank for rank, _ in found.values())
    return [directions for rank, directions in found.values() if rank == best]


def _apicophilicity(centre: Chem.Atom, ligand: Chem.Atom) -> int:
    """An oxo or imino group keeps out of the axis, as a lone pair does."""
    bond = centre.GetOwningMol().GetBondBetweenAtoms(centre.GetIdx(), ligand.GetIdx())
    if bond.GetBondType() == Chem.BondType.DOUBLE or ligand.GetFormalCharge() < 0:
        return -1
    return _APICOPHILICITY.get(ligand.GetAtomicNum(), 0)


def _are_axial(directions: Floats) -> Floats:
    return np.asarray((directions @ directions.T).min(axis=1) < -0.9, np.float64)
