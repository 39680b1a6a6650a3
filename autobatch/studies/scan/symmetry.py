"""The symmetries of a molecule that carry a scanned dihedral into one about the same bond."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from autobatch.chem.elements import mass_numbers
from autobatch.chem.graph.molecules import MAX_SMILES_ATOMS, Molecule
from autobatch.chem.stereo.sites import Sites, canonical_colours
from autobatch.core.structures import Floats, Ints
from autobatch.core.validators import AtomList
from autobatch.studies.scan.coordinate import ScannedCoordinate


class Operation(NamedTuple):
    order: Ints
    hand: int
    """−1 if it reflects."""

    def image(self, positions: Floats) -> Floats:
        return np.asarray(self.hand * positions[self.order])


class ScanSymmetry:
    """An image is the same molecule with the same energy, and each of its atoms plays the same
    part: a pro-R hydrogen stays pro-R, since the dihedral may be measured by it."""

    def __init__(self, coordinate: ScannedCoordinate) -> None:
        self._coordinate, subject = coordinate, coordinate.subject
        is_held = subject.fixed_internals or subject.fixed is not None or subject.periodic
        self._applies = (
            len(coordinate.atoms) == 4 and not is_held and len(subject) <= MAX_SMILES_ATOMS
        )

    @cached_property
    def mirror(self) -> Operation | None:
        """An operation that turns the very dihedral into its negative."""
        atoms = self._coordinate.atoms
        return next(self._operations([atoms, atoms[::-1]], hands=[-1]), None)

    @cached_property
    def exchanges(self) -> list[Operation]:
        """The operations that put another substituent in the place of one that measures it."""
        if not self._coordinate.is_torsion:
            return []
        first, near, far, last = self._coordinate.atoms
        firsts, lasts = (self._coordinate.bonds.neighbours[atom] for atom in (near, far))
        chains = [
            (a, near, far, d)[::way]
            for a, d, way in product(firsts, lasts, (1, -1))
            if a != far and d != near and (a, d) != (first, last)
        ]
        return list(self._operations(chains, hands=[1] if self.mirror else [1, -1]))

    def keeps_configurations(self, positions: Floats) -> bool:
        """Whether each atom plays the part that it has in the input. Amines may have inverted."""
        order, sites = self._molecule.order, self._sites
        lasting = np.isin(sites.centres[:, 0], self._molecule.constitution.sites.centres[:, 0])
        tetrahedral = self._coordinate.bonds.degree[order[sites.centres[:, 0]]] == 4
        sites = sites._replace(centres=sites.centres[lasting | tetrahedral])
        own, theirs = sites.signs(
            np.array([self._coordinate.subject.positions, positions])[:, order]
        )
        return bool((own == theirs)[own != 0].all())

    def _operations(self, chains: list[AtomList], hands: list[int]) -> Iterator[Operation]:
        if not self._applies or self._molecule.constitution.is_network:
            return
        classes = self._molecule.constitution.classes[self._molecule.order.argsort()]
        atoms = self._coordinate.atoms
        own = self._colours(atoms, 1)
        for chain, hand in product(chains, hands):
            if np.array_equal(classes[list(chain)], classes[list(atoms)]):
                theirs = self._colours(chain, hand)
                if np.array_equal(np.sort(theirs), np.sort(own)):
                    yield Operation(theirs.argsort()[own.argsort().argsort()], hand)

    def _colours(self, chain: AtomList, hand: int) -> Ints:
        """Return canonical labels in the structure's order of atoms, with the chain singled out."""
        (constitution, order), sites = self._molecule, self._sites
        places = order.argsort()
        classes = constitution.classes.copy()
        classes[places[list(chain)]] = len(order) + np.arange(4)
        signs = sites.signs(hand * self._coordinate.subject.positions[order])
        return canonical_colours(classes, constitution.bonds, sites, signs)[places].view(np.int64)

    @cached_property
    def _molecule(self) -> Molecule:
        subject = self._coordinate.subject
        bonds, isotopes = self._coordinate.bonds.pairs, mass_numbers(subject)
        return Molecule.of(subject.numbers, bonds, subject.charge or 0, isotopes)

    @cached_property
    def _sites(self) -> Sites:
        """Every tetrahedral atom counts, and the scanned bond has no configuration."""
        constitution, order = self._molecule
        lasting, everything = constitution.sites, np.ones(len(order), bool)
        centres = Sites.of(constitution.numbers, constitution.bonds, everything).centres
        others = lasting.centres[~np.isin(lasting.centres[:, 0], centres[:, 0])]
        doubles, axes = (
            rows[~np.isin(order[rows[:, :2]], self._coordinate.atoms[1:3]).all(axis=1)]
            for rows in (lasting.double_bonds, lasting.axes)
        )
        centres = np.vstack([centres, others])
        return lasting._replace(centres=centres, double_bonds=doubles, axes=axes)
