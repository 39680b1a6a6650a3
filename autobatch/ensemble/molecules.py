"""Which molecule a geometry is, whatever the order of its atoms.

Identity rests on the skeleton: the atoms, hydrogens too, joined by single bonds. So it does not
depend on a choice between resonance forms, and radicals and metals have one like anything else.
"""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from rdkit import Chem, rdBase

from autobatch.ensemble.bonds import METAL
from autobatch.ensemble.lewis import lewis_structure
from autobatch.ensemble.stereo import Sites
from autobatch.structures import Bools, Ints

REMEMBERED = 1024
"""Molecules whose perception is kept for their next conformer."""
SMALLEST_TRANS_RING = 8

_TURNS = {1: Chem.ChiralType.CHI_TETRAHEDRAL_CCW, -1: Chem.ChiralType.CHI_TETRAHEDRAL_CW}
_SIDES = {1: Chem.BondStereo.STEREOCIS, -1: Chem.BondStereo.STEREOTRANS}
_DELOCALISED = [Chem.MolFromSmarts(s) for s in ("[#7+]=[#6][#7X3]", "[#6,#7]=[#6][#8-,#16-]")]
"""Amidinium ions and enolates, whose first bond is double in one resonance form only."""
_SULFOXIDE = Chem.MolFromSmarts("[#16,#34;X3]")
"""With three single bonds, RDKit takes such an atom for a centre only if it is a cation."""
_TIDYING = Chem.SANITIZE_SYMMRINGS | Chem.SANITIZE_SETAROMATICITY | Chem.SANITIZE_SETCONJUGATION

type Signs = tuple[int, ...]


class Constitution:
    """Atoms in canonical order, their bonds and charge, and the stereoisomers that they make."""

    def __init__(self, numbers: Ints, bonds: Ints, charge: int) -> None:
        self.numbers, self.bonds, self.charge = numbers, bonds, charge
        self._skeleton = skeleton(numbers, bonds)
        self.classes = np.array(Chem.CanonicalRankAtoms(self._skeleton, breakTies=False))
        """Equal for atoms that the graph's symmetry exchanges."""
        self._lewis = lewis_structure(self._skeleton, charge)
        self._isomers: dict[Signs, str] = {}

    @cached_property
    def sites(self) -> Sites:
        """Without those that plainly have no configuration, such as an amide or a CF₃ group."""
        centres, chains = Sites.of(self.numbers, self.bonds)
        degree = np.bincount(self.bonds.ravel(), minlength=len(self.numbers))
        ends = np.where(degree[centres[:, 1:]] == 1, self.classes[centres[:, 1:]], -np.arange(1, 5))
        twins = (np.diff(np.sort(ends), axis=1) == 0).any(axis=1)
        return Sites(centres[~twins], chains[self._rigid(chains[:, 1:3])])

    def _rigid(self, pairs: Ints) -> Bools:
        """Double, outside small rings, and so are all the bonds that symmetry makes its equals."""
        matches = (self._lewis.GetSubstructMatches(each, uniquify=False) for each in _DELOCALISED)
        delocalised = {frozenset(match[:2]) for found in matches for match in found}
        rings = self._skeleton.GetRingInfo()
        kinds = [frozenset(pair) for pair in self.classes[pairs].tolist()]
        rigid: dict[frozenset[int], bool] = defaultdict(lambda: True)
        for kind, pair in zip(kinds, pairs.tolist(), strict=True):
            bond = self._lewis.GetBondBetweenAtoms(*pair)
            rigid[kind] &= (
                bond.GetBondType() == Chem.BondType.DOUBLE
                and not 0 < rings.MinBondRingSize(bond.GetIdx()) < SMALLEST_TRANS_RING
                and frozenset(pair) not in delocalised
            )
        return np.array([rigid[kind] for kind in kinds], dtype=bool)

    def isomer(self, signs: Signs) -> str:
        """A text that is equal for two sets of signs if they make the same stereoisomer."""
        if signs not in self._isomers:
            molecule = self._configured(self._skeleton, signs)
            for (atom,) in molecule.GetSubstructMatches(_SULFOXIDE):
                molecule.GetAtomWithIdx(atom).SetFormalCharge(1)
            self._isomers[signs] = _smiles(molecule)
        return self._isomers[signs]

    def smiles(self, signs: Signs) -> str:
        """For people: with bond orders, and without hydrogens."""
        molecule = self._configured(self._lewis, signs)
        if METAL[self.numbers].any():
            _donate_to_metals(molecule)
        with rdBase.BlockLogs():
            molecule.UpdatePropertyCache(strict=False)
            Chem.SanitizeMol(molecule, _TIDYING)
            return _smiles(Chem.RemoveHs(molecule, sanitize=False))

    def _configured(self, plain: Chem.Mol, signs: Signs) -> Chem.RWMol:
        molecule = Chem.RWMol(plain)
        centres, chains = self.sites
        for centre, sign in zip(centres[:, 0].tolist(), signs, strict=False):
            if sign:
                molecule.GetAtomWithIdx(centre).SetChiralTag(_TURNS[sign])
        for (a, b, c, d), sign in zip(chains.tolist(), signs[len(centres) :], strict=True):
            if sign:
                bond = molecule.GetBondBetweenAtoms(b, c)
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
    def of(cls, numbers: Ints, bonds: Ints, charge: int) -> Self:
        canonical_numbers, canonical_bonds, order = _ordered(_packed(numbers), _packed(bonds))
        return cls(_constitution(canonical_numbers, canonical_bonds, charge), order)


def skeleton(numbers: Ints, bonds: Ints) -> Chem.Mol:
    """Sorted pairs leave each atom's bonds in the order of its neighbours, as the signs assume."""
    molecule = Chem.RWMol()
    for number in numbers.tolist():
        molecule.AddAtom(_bare_atom(number))
    for first, second in bonds.T.tolist():
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    molecule.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(molecule)
    return molecule


@lru_cache
def _bare_atom(number: int) -> Chem.Atom:
    atom = Chem.Atom(number)
    atom.SetNoImplicit(True)
    return atom


def _packed(values: Ints) -> bytes:
    return values.astype(np.int32).tobytes()


def _unpacked(numbers: bytes, bonds: bytes) -> tuple[Ints, Ints]:
    first, second = (np.frombuffer(each, np.int32).astype(np.int64) for each in (numbers, bonds))
    return first, second.reshape(2, -1)


@lru_cache(maxsize=8 * REMEMBERED)
def _ordered(packed_numbers: bytes, packed_bonds: bytes) -> tuple[bytes, bytes, Ints]:
    numbers, bonds = _unpacked(packed_numbers, packed_bonds)
    ranks = np.array(Chem.CanonicalRankAtoms(skeleton(numbers, bonds)))
    order, bonds = ranks.argsort(), np.sort(ranks[bonds], axis=0)
    return _packed(numbers[order]), _packed(bonds[:, np.lexsort(bonds[::-1])]), order


@lru_cache(maxsize=REMEMBERED)
def _constitution(numbers: bytes, bonds: bytes, charge: int) -> Constitution:
    return Constitution(*_unpacked(numbers, bonds), charge)


def _smiles(molecule: Chem.Mol) -> str:
    molecule.UpdatePropertyCache(strict=False)
    Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    return str(Chem.MolToSmiles(molecule))


def _donate_to_metals(molecule: Chem.RWMol) -> None:
    for bond in list(molecule.GetBonds()):
        ligand, metal = sorted((bond.GetBeginAtom(), bond.GetEndAtom()), key=_is_metal)
        if _is_metal(metal) and not _is_metal(ligand):
            ends = ligand.GetIdx(), metal.GetIdx()
            molecule.RemoveBond(*ends)
            molecule.AddBond(*ends, Chem.BondType.DATIVE)


def _is_metal(atom: Chem.Atom) -> bool:
    return bool(METAL[atom.GetAtomicNum()])
