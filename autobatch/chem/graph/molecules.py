"""Which molecule a geometry is, whatever the order of its atoms.

Identity rests on the skeleton: the atoms, hydrogens too, joined by single bonds. So it does not
depend on a choice between resonance forms, and radicals and metals have one like anything else.
"""

import hashlib
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from rdkit import Chem, rdBase

from autobatch.chem.elements import METAL
from autobatch.chem.graph.connectivity import Connectivity, self_matches, skeleton
from autobatch.chem.graph.rdkit_atoms import graph_of, isotopes_of, numbers_of
from autobatch.chem.stereo.sites import Sites, canonical_code
from autobatch.chem.stereo.stereogenic import stereogenic_sites, unrecognised_kinds
from autobatch.core.structures import Ints

MAX_CACHED_MOLECULES = 1024
"""Molecules whose perception is kept for their next conformer."""
MAX_SMILES_ATOMS, MAX_SMILES_RINGS = 500, 40
"""Beyond these, nobody could read a SMILES."""

_TURNS = {1: Chem.ChiralType.CHI_TETRAHEDRAL_CCW, -1: Chem.ChiralType.CHI_TETRAHEDRAL_CW}
_SIDES = {1: Chem.BondStereo.STEREOCIS, -1: Chem.BondStereo.STEREOTRANS}
_TIDYING = Chem.SANITIZE_SYMMRINGS | Chem.SANITIZE_SETAROMATICITY | Chem.SANITIZE_SETCONJUGATION

type Signs = tuple[int, ...]


class Stereoisomer(NamedTuple):
    identity: bytes
    smiles: str | None
    """A SMILES for people to read, or None for what is too large or too tangled."""
    achiral: bool
    unrecognised: tuple[str, ...]
    """The kinds of stereoisomerism that it may have besides, and that `identity` is blind to."""


class Constitution(Connectivity):
    """Atoms in canonical order, their bonds and charge, and the stereoisomers that they make.

    It pickles as its graph, and comes back as the remembered object if there still is one.
    """

    def __init__(self, atoms: bytes, bonds: bytes, charge: int) -> None:
        numbers, isotopes = _unpacked(atoms)
        super().__init__(numbers, isotopes, _unpacked(bonds), charge)
        self._packed = atoms, bonds
        self._isomers: dict[Signs, Stereoisomer] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _constitution, (*self._packed, self.charge)

    @cached_property
    def sites(self) -> Sites:
        return self.candidate_sites if self.is_network else stereogenic_sites(self)

    def stereoisomer(self, known: Signs) -> Stereoisomer:
        if known not in self._isomers:
            signs = np.array(known, np.int64)
            identity, mirrored = self.identity(signs), self.sites.mirrored(signs)
            achiral = np.array_equal(mirrored, signs) or self.identity(mirrored) == identity
            rings = self.bonds.shape[1] - len(self.numbers)
            readable = len(self.numbers) <= MAX_SMILES_ATOMS and rings < MAX_SMILES_RINGS
            smiles = self._smiles(known) if readable else None
            unrecognised = unrecognised_kinds(self, self.sites, signs)
            self._isomers[known] = Stereoisomer(identity, smiles, achiral, unrecognised)
        return self._isomers[known]

    def identity(self, signs: Ints) -> bytes:
        """Return a digest that two sets of signs share if they make the same stereoisomer."""
        code = canonical_code(self.classes, self.bonds, self.sites, signs) if signs.any() else b""
        return hashlib.blake2b(b"/".join([*self._packed, code]), digest_size=16).digest()

    def _smiles(self, signs: Signs) -> str:
        molecule = self.configured_lewis(signs)
        for bond in np.flatnonzero(METAL[self.numbers[self.bonds]].sum(axis=0) == 1).tolist():
            molecule.GetBondWithIdx(bond).SetBondType(Chem.BondType.DATIVE)
        with rdBase.BlockLogs():
            molecule.UpdatePropertyCache(strict=False)
            Chem.SanitizeMol(molecule, _TIDYING)
            bare = Chem.RemoveHs(molecule, sanitize=False)
            bare.UpdatePropertyCache(strict=False)
            Chem.AssignStereochemistry(bare, cleanIt=True, force=True)
            return str(Chem.MolToSmiles(bare))

    def configured_lewis(self, signs: Signs) -> Chem.RWMol:
        """Copy the Lewis structure, with the configurations that SMILES has a notation for."""
        molecule = Chem.RWMol(self.lewis)
        centres, chains = self.sites.centres, self.sites.double_bonds
        for (centre, *ligands), sign in zip(centres.tolist(), signs, strict=False):
            if sign and not (self.numbers[centre] == 7 and centre in ligands):
                molecule.GetAtomWithIdx(centre).SetChiralTag(_TURNS[sign])
        for (b, c, a, _, d, _), sign in zip(chains.tolist(), signs[len(centres) :], strict=False):
            if sign and (bond := molecule.GetBondBetweenAtoms(b, c)):
                bond.SetBondType(Chem.BondType.DOUBLE)
                bond.SetStereoAtoms(a, d)
                bond.SetStereo(_SIDES[sign])
        Chem.SetDoubleBondNeighborDirections(molecule)
        return molecule


class Molecule(NamedTuple):
    constitution: Constitution
    order: Ints
    """The structure's own index of each atom of the constitution."""

    @classmethod
    def of(cls, numbers: Ints, bonds: Ints, charge: int, isotopes: Ints | None = None) -> Self:
        """Bonds between metals do not count, so the shapes of a cluster are its conformers."""
        bonds = bonds[:, ~METAL[numbers[bonds]].all(axis=0)]
        atoms = np.array([numbers, np.zeros_like(numbers) if isotopes is None else isotopes])
        canonical_atoms, canonical_bonds, order = _ordered(_packed(atoms), _packed(bonds))
        return cls(_constitution(canonical_atoms, canonical_bonds, charge), order)

    @classmethod
    def of_rdkit(cls, molecule: Chem.Mol) -> Self:
        charge, bonds = Chem.GetFormalCharge(molecule), graph_of(molecule).pairs
        return cls.of(numbers_of(molecule), bonds, charge, isotopes_of(molecule))


def automorphisms(constitution: Constitution, most: int) -> Ints | None:
    """List the orders of the RMSD atoms that keep the bonds, or return None if over `most`."""
    atoms = constitution.rmsd_atoms
    classes = constitution.classes[atoms]
    if len(set(classes.tolist())) == len(atoms):
        return np.arange(len(atoms))[None]
    if len(atoms) > MAX_SMILES_ATOMS:
        return None
    numbers, bonds = constitution.numbers, constitution.bonds
    orders = self_matches(numbers, bonds, constitution.classes, atoms, most + 1)
    return orders if len(orders) <= most else None


def _packed(values: Ints) -> bytes:
    return values.astype(np.int32).tobytes()


def _unpacked(packed: bytes) -> Ints:
    """(2, ·) Return the two ends of each bond, or each atom's number and isotope."""
    return np.frombuffer(packed, np.int32).astype(np.int64).reshape(2, -1)


@lru_cache(maxsize=8 * MAX_CACHED_MOLECULES)
def _ordered(packed_atoms: bytes, packed_bonds: bytes) -> tuple[bytes, bytes, Ints]:
    atoms, bonds = _unpacked(packed_atoms), _unpacked(packed_bonds)
    ranks = np.array(Chem.CanonicalRankAtoms(skeleton(atoms[0], bonds, atoms[1])))
    order, bonds = ranks.argsort(), np.sort(ranks[bonds], axis=0)
    return _packed(atoms[:, order]), _packed(bonds[:, np.lexsort(bonds[::-1])]), order


@lru_cache(maxsize=MAX_CACHED_MOLECULES)
def _constitution(atoms: bytes, bonds: bytes, charge: int) -> Constitution:
    return Constitution(atoms, bonds, charge)
