"""Telling from coordinates which molecule a structure is."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.cluster import Icosahedron
from chemistry import disguised, embedded, result, structure_of
from rdkit import Chem

from autobatch.ensemble.conformers import Conformer
from autobatch.io.atoms import from_atoms

DISTINCT = r"""
C[C@H](N)C(=O)O  C[C@@H](N)C(=O)O  C[C@H]([NH3+])C(=O)[O-]  NCCC(=O)O  C/C=C/C  C/C=C\C  C=CCC
C/C=C/C=C\C  C/C=C/C=C/C  C/C=N/O  C/C=N\O  C/N=N/C  C/N=N\C  C[C@H]1CC[C@@H](C)CC1
C[C@H]1CC[C@H](C)CC1  C1CC[C@H]2CCCC[C@@H]2C1  C1CC[C@H]2CCCC[C@H]2C1  C[C@H](O)[C@H](O)C
C[C@H](O)[C@@H](O)C  C[C@@H](O)[C@H](O)C  O[C@H]1[C@H](O)[C@@H](O)[C@H](O)[C@@H](O)[C@@H]1O
O[C@H]1[C@H](O)[C@@H](O)[C@H](O)[C@@H](O)[C@H]1O  C[S@](=O)CC  C[S@@](=O)CC  C[P@](CC)c1ccccc1
C[P@@](CC)c1ccccc1  CN(CC)CCC  COP(=O)([O-])OCC  C1CCC/C=C/CC1  C1CCC/C=C\CC1  C/C=C/C(=O)[O-]
C/C=C\C(=O)[O-]  CC/C=C/[CH2]  CCOC(=O)c1ccc(SC)cc1  OC(=O)c1cccs1  Cc1scc[n+]1C
CN(C)c1cc[nH+]cc1  NC(=[NH2+])c1ccccc1  O=[N+]([O-])c1ccccc1  CN=[N+]=[N-]  CS(N)(=O)=O  C[CH]C
C[CH+]C  O.O  CC(=O)[O-].[NH4+]
"""
AMBIGUOUS = {"CC/C=C/[CH2]"}
"""With more than one equally good Lewis structure."""


def built(smiles, seed=1):
    """RDKit leaves the fragments of a complex on top of each other."""
    made = embedded(smiles, seed)
    structure = structure_of(made)
    for k, fragment in enumerate(Chem.GetMolFrags(made)):
        structure.positions[list(fragment), 0] += 6 * k
    return structure


def perceived(structure):
    return Conformer.of(result(structure))


def test_isomers_differ_and_their_conformers_agree_in_any_order_of_atoms():
    identities = set()
    for smiles in DISTINCT.split():
        found = [perceived(disguised(built(smiles, seed), seed)) for seed in range(1, 4)]
        assert len({conformer.identity for conformer in found}) == 1, smiles
        if smiles not in AMBIGUOUS:
            assert Chem.CanonSmiles(found[0].smiles) == Chem.CanonSmiles(smiles)
        identities.add(found[0].identity)
    assert len(identities) == len(DISTINCT.split())


def test_charge_and_spin_are_part_of_a_molecule():
    states = [structure_of("O=O", charge=q, spin=m) for q, m in ((0, 1), (0, 3), (1, 2), (-1, 2))]
    assert len({perceived(structure).identity for structure in states}) == 4


def ferrocene(twist):
    angles = np.radians(72 * np.arange(5))
    rings = [
        np.column_stack([r * np.cos(angles + turn), r * np.sin(angles + turn), np.full(5, z)])
        for r in (1.22, 2.3)
        for z, turn in ((1.65, 0), (-1.65, np.radians(twist)))
    ]
    return from_atoms(0, Atoms("FeC10H10", np.vstack([[0, 0, 0], *rings])))


def test_a_metal_complex_is_one_molecule_however_its_rings_are_turned():
    found = [perceived(disguised(ferrocene(twist), twist)) for twist in range(0, 72, 6)]
    assert len({conformer.identity for conformer in found}) == 1
    assert "[Fe+2]" in found[0].smiles


def test_an_alkali_ion_may_sit_anywhere():
    sites = [(0, 0, 2.4), (0, 0, -4.0)]
    complexes = [from_atoms(0, molecule("H2O") + Atoms("Na", [site])) for site in sites]
    for structure in complexes:
        structure.charge, structure.spin = 1, 1
    first, second = map(perceived, complexes)
    assert (first.identity, first.smiles) == (second.identity, "O.[Na+]")


@pytest.mark.parametrize(
    "atoms",
    [
        Atoms("Ar"),
        Atoms("H"),
        Atoms("U"),
        Atoms("CH6", [(0, 0, 0), *(1.1 * np.eye(3)), *(-1.1 * np.eye(3))]),
        Atoms("SF6", [(0, 0, 0), *(1.56 * np.eye(3)), *(-1.56 * np.eye(3))]),
        molecule("C60"),
        Icosahedron("Cu", 6),
        Atoms(bulk("ZnO", "wurtzite", 3.25, c=5.2).repeat(4), pbc=False),
    ],
    ids=lambda atoms: atoms.get_chemical_formula(),
)
def test_odd_structures_have_an_identity_too(atoms):
    first, second = (perceived(disguised(from_atoms(0, atoms), seed)) for seed in (1, 2))
    assert first.identity == second.identity
