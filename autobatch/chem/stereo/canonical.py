"""A code for a stereoisomer that is the same however its symmetric atoms are numbered.

Atoms get colours, which are refined by their neighbours' until nothing more is told apart. A site
takes part through every view of its ligands that a rotation gives, so it colours its ligands as
pro-R and pro-S would. One rule thus covers centres, double bonds, axes, spiro atoms and metals,
where RDKit's canonical SMILES drops the last three.
"""

import hashlib
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autobatch.chem.stereo.sites import Sites, arranged, split
from autobatch.core.structures import Ints

type Colours = NDArray[np.uint64]

_POLYHEDRA = {
    "centres": [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)],
    "double_bonds": [(-2, 1, 0), (-2, -1, 0), (2, 1, 0), (2, -1, 0)],
    "axes": [(-3, 2, 1), (-3, -2, -1), (3, 2, -1), (3, -2, 1)],
    "squares": [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)],
    "octahedra": [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)],
}
"""Where the ligands of each kind of site lie, in the order that `arranged` gives them."""


class Views(NamedTuple):
    atoms: Ints
    """(·, 1 or 2)"""
    ligands: Ints
    """(·, rotations, 4 or 6)"""
    places: Colours


def canonical_code(classes: Ints, bonds: Ints, sites: Sites, signs: Ints) -> bytes:
    """`classes` are canonical, and equal for atoms that the bonds alone do not tell apart."""
    views = _all_views(sites, signs)
    if not views:
        return b""
    colours = _refined(_mixed(classes.astype(np.uint64)), bonds, views)
    # Ligands that are still alike are so by symmetry, as at a spiro atom, and any one will do.
    while len(tied := np.concatenate([_tied(colours, each) for each in views])):
        colours[tied[colours[tied].argmin()]] ^= np.uint64(1)
        colours = _refined(colours, bonds, views)
    return hashlib.blake2b(np.sort(colours).tobytes(), digest_size=16).digest()


def canonical_colours(classes: Ints, bonds: Ints, sites: Sites, signs: Ints) -> Colours:
    """Give each atom a colour of its own. Two numberings with the same set match atom by atom."""
    views = _all_views(sites, signs)
    colours = _refined(_mixed(classes.astype(np.uint64)), bonds, views)
    while len(tied := np.flatnonzero(np.diff(np.sort(colours)) == 0)):
        colours[colours.argsort()[tied[0]]] ^= np.uint64(1)
        colours = _refined(colours, bonds, views)
    return colours


def _all_views(sites: Sites, signs: Ints) -> list[Views]:
    views = []
    for kind, (rows, own) in enumerate(zip(sites, sites.by_kind(signs), strict=True)):
        if own.any():
            atoms, ligands = split(rows[own != 0])
            places = _mixed(np.arange(ligands.shape[1], dtype=np.uint64) + np.uint64(8 * kind))
            rotations = _rotations(Sites._fields[kind])
            views.append(Views(atoms, arranged(ligands, own[own != 0])[:, rotations], places))
    return views


@cache
def _rotations(kind: str) -> Ints:
    """List the orders of a polyhedron's corners that keep its distances and its hand."""
    corners = np.array(_POLYHEDRA[kind])
    orders = np.array([*permutations(range(len(corners)))])
    moved = corners[orders]
    congruent = (moved @ moved.mT == corners @ corners.T).all(axis=(1, 2))
    return np.asarray(orders[congruent & (np.linalg.det(moved.mT @ corners) > -0.5)])


def _refined(colours: Colours, bonds: Ints, views: list[Views]) -> Colours:
    while True:
        finer = _mixed(colours)
        np.add.at(finer, bonds, _mixed(~colours)[bonds[::-1]])
        for atoms, ligands, places in views:
            seen = _mixed(_mixed(colours[ligands] ^ places).sum(2, np.uint64, keepdims=True))
            np.add.at(finer, ligands, _mixed(seen ^ places))
            np.add.at(finer, atoms, seen.sum(axis=1).repeat(atoms.shape[1], axis=1))
        if len(np.unique(finer)) == len(np.unique(colours)):
            return finer
        colours = finer


def _tied(colours: Colours, views: Views) -> Ints:
    ligands = views.ligands[:, 0]
    seen = colours[ligands]
    same = (seen[:, :, None] == seen[:, None]) & (ligands[:, :, None] != ligands[:, None])
    return np.asarray(ligands[same.any(axis=2)])


def _mixed(values: Colours) -> Colours:
    """Scramble the values, so that their sum stands for the collection."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values + np.uint64(1)) * np.uint64(factor)
        values ^= values >> np.uint64(31)
    return values
