"""Stereoisomers beyond plain centres and double bonds, against the textbooks' counts."""

from itertools import permutations, product

import numpy as np
import pytest
from ase import Atoms
from ase.data import covalent_radii
from chemistry import disguised, embedded, result, structure_of, twisted
from rdkit import Chem

from autobatch.chem.checks.changes import flag_changes
from autobatch.chem.stereo import stereogenic
from autobatch.core.results import Outcome, Record, Status
from autobatch.ensemble.conformers import Conformer
from autobatch.io.atoms import from_atoms

CORNERS = np.array([(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)])

CHIRAL = {
    "allene": "CC=C=CC",
    "pentatetraene": "CC=C=C=C=CC",
    "alkylidenecyclohexane": "CC1CCC(CC1)=CC(=O)O",
    "spiro dione": "O=C1CCCC12CCCC2=O",
    "Fecht's acid": "OC(=O)C1CC2(C1)CC(C2)C(=O)O",
    "olean": "C1CCOC2(C1)CCCCO2",
    "BINOL": "Oc1ccc2ccccc2c1-c1c(O)ccc2ccccc12",
    "binaphthyl": "c1ccc2ccccc2c1-c1cccc2ccccc12",
    "BINOL phosphate": "O=P1(O)Oc2ccc3ccccc3c2-c2c(O1)ccc1ccccc21",
    "three ortho groups": "Cc1cccc(Cl)c1-c1ccccc1Br",
    "methaqualone": "Cc1ccccc1-n1c(C)nc2ccccc2c1=O",
    "benzamide": "CN(C)C(=O)c1c(C)cccc1Cl",
    "anilide": "CC(=O)N(C)c1ccccc1C(C)(C)C",
    "Tröger's base": "c1ccc2c(c1)CN1CN2Cc2ccccc21",
    "oxaziridine": "CN1OC1(C)C",
    "ethanol-1-d": "CC([2H])O",
    "labelled propanol": "[13CH3]C(C)O",
}
ACHIRAL = {
    "allene with an even end": "CC=C=C(C)C",
    "butatriene": "CC=C=C=CC",
    "diarylalkyne": "Cc1ccccc1C#Cc1ccccc1C",
    "spiro atom on an even ring": "O=C1CCCC12CCCC2",
    "one ortho group": "Cc1ccccc1-c1cccc(Cl)c1",
    "two ortho groups": "Cc1ccccc1-c1ccccc1C",
    "four with an even ring": "Cc1cccc(C)c1-c1c(C)cccc1Cl",
    "ortho fluorines": "Fc1cccc(Cl)c1-c1ccccc1F",
    "indolyl quinone": "CC1=CC(=O)C(O)=C(C1=O)c1c[nH]c2ccccc12",
    "secondary benzamide": "CNC(=O)c1c(C)cccc1Cl",
    "toluamide": "CN(C)C(=O)c1ccccc1C",
    "quinuclidine": "C1CN2CCC1CC2",
    "dicyclohexylmethanol": "OC(C1CCCCC1)C1CCCCC1",
    "ethanol-1,1-d2": "CC([2H])([2H])O",
}


def perceived(structure):
    return Conformer.of(result(structure))


def changes(start, end):
    record = Record(start, Outcome(Status.CONVERGED, positions=end))
    flag_changes([record])
    return record.outcome.keys.get("relax_changes")


def complex_of(ligands, metal="Pt"):
    atoms = Atoms([metal, *ligands])
    radii = covalent_radii[atoms.numbers]
    atoms.positions[1:] = (radii[0] + radii[1:, None]) * CORNERS[: len(ligands)]
    return from_atoms(0, atoms)


@pytest.mark.parametrize("name", CHIRAL | ACHIRAL)
def test_a_mirror_image_is_another_molecule_only_if_the_hand_lasts(name):
    structure = structure_of((CHIRAL | ACHIRAL)[name])
    same, mirrored = (
        {perceived(disguised(structure, seed, mirror=mirror)).identity for seed in range(4)}
        for mirror in (False, True)
    )
    assert len(same) == len(mirrored) == 1
    assert (same != mirrored) == (not perceived(structure).achiral) == (name in CHIRAL)
    if name != "Tröger's base" and name != "oxaziridine":  # no relaxation inverts those
        assert bool(changes(structure, -structure.positions)) == (name in CHIRAL)


@pytest.mark.parametrize(
    ("template", "count"),
    [
        ("O[C{}H]1[C{}H](O)[C{}H](O)[C{}H](O)[C{}H](O)[C{}H]1O", 9),  # inositols
        ("OC[C{}H](O)[C{}H](O)[C{}H](O)CO", 4),  # pentitols
        ("F[C{}H]1[C{}H](Cl)[C{}H](F)[C{}H]1Cl", 5),  # as the truxillic acids
    ],
)
def test_symmetric_skeletons_have_the_known_number_of_isomers(template, count):
    marks = product(("@", "@@"), repeat=template.count("{}"))
    isomers = {Chem.CanonSmiles(template.format(*each)) for each in marks}
    found = [{perceived(disguised(s, seed)).identity for seed in range(5)} for s in isomers]
    assert {len(each) for each in found} == {1} and len(set.union(*found)) == count


@pytest.mark.parametrize(
    ("ligands", "count", "chiral"),
    [
        ("Cl Cl Br Br", 2, 0),
        ("F Cl Br I", 3, 0),
        ("Cl Cl Cl Cl Br Br", 2, 0),
        ("Cl Cl Cl Br Br Br", 2, 0),
        ("F F Cl Cl Br Br", 6, 2),
        ("F F F Cl Br I", 5, 2),
    ],
)
def test_complexes_have_the_known_number_of_isomers(ligands, count, chiral):
    orders = sorted(set(permutations(ligands.split())))
    found = [perceived(disguised(complex_of(o), k, noise=0.03)) for k, o in enumerate(orders)]
    assert len({each.identity for each in found}) == count
    assert len({each.identity for each in found if not each.achiral}) == chiral
    assert not any(each.unrecognised for each in found)


def test_three_chelates_make_two_hands():
    """Each ring is Co, O, C, C, O, on an edge of the octahedron."""
    atoms = Atoms("Co")
    for a, b in CORNERS[[(0, 1), (2, 4), (3, 5)],]:
        atoms += Atoms("OOCC", [1.9 * a, 1.9 * b, 2.4 * a + 1.35 * b, 1.35 * a + 2.4 * b])
    hands = [disguised(from_atoms(0, atoms), seed, mirror=seed % 2) for seed in range(8)]
    found = [perceived(each).identity for each in hands]
    assert len(set(found[::2])) == len(set(found[1::2])) == 1 and found[0] != found[1]


def test_a_change_at_an_axis_or_a_metal_is_named():
    biaryl, axis = embedded("Cc1cccc(Cl)c1-c1ccccc1Br"), (1, 7, 8, 9)
    start, same, other = (structure_of(twisted(biaryl, axis, angle)) for angle in (70, 115, -70))
    assert changes(start, same.positions) is None
    assert changes(start, other.positions) == "inverted axis C8-C9"
    cis = complex_of(["Cl", "Cl", "Br", "Br"])
    assert changes(cis, cis.positions[[0, 1, 3, 2, 4]]) == "rearranged Pt1"
    assert changes(cis, cis.positions[[0, 2, 1, 3, 4]]) is None
    fac = complex_of(["Cl", "Cl", "Br", "Br", "Cl", "Br"], "Ir")
    assert changes(fac, fac.positions[[0, 1, 2, 5, 4, 3, 6]]) == "rearranged Ir1"


def test_a_butatriene_is_cis_or_trans():
    start = structure_of("CC=C=C=CC")
    end, axis = start.positions.copy(), start.positions[4] - start.positions[1]
    atoms = Atoms(start.numbers, end)
    atoms.rotate(180, axis, center=end[4])
    end[[5, 10, 11, 12, 13]] = atoms.positions[[5, 10, 11, 12, 13]]
    assert changes(start, end) == "inverted C2=C5"


@pytest.mark.parametrize(
    ("smiles", "kind"),
    [
        ("Cc1ccccc1-c1ccccc1C", stereogenic.AXIS),
        ("Cc1cccc(C(C)(C)C)c1Oc1c(C)cccc1Cl", stereogenic.AXIS),
        ("c1ccc2c(c1)ccc1ccc3ccc4ccccc4c3c12", stereogenic.HELIX),
        (r"C1CCC/C=C/CC1", stereogenic.PLANE),
        ("Brc1cc2ccc1OCCCCCCCCO2", stereogenic.PLANE),
        (r"C1CCC/C=C\CC1", None),
        ("Cc1ccccc1-c1cccc(Cl)c1", None),
        ("Cc1ccc2c(c1)ccc1ccccc12", None),
        ("Cc1cccc(Cl)c1C(=O)OC", None),
        (CHIRAL["BINOL"], None),
    ],
)
def test_what_is_not_perceived_is_suspected(smiles, kind):
    assert perceived(structure_of(smiles)).unrecognised == ((kind,) if kind else ())


def test_five_ligands_are_suspected_unless_they_are_alike():
    assert perceived(complex_of(["Cl", "Cl", "Br", "Br", "Cl"])).unrecognised == (
        stereogenic.COORDINATION,
    )
    assert perceived(complex_of(["Cl"] * 5)).unrecognised == ()


@pytest.mark.parametrize("smiles", ["CN=[N+]=[N-]", "CC=[N+]=[N-]"])
def test_an_azide_or_diazo_group_is_one_molecule_whichever_way_it_bends(smiles):
    structure = structure_of(smiles)
    atoms, found = Atoms(structure.numbers, structure.positions), set()
    for bend in (-15, 0, 15):
        bent = atoms.copy()
        link, arm = atoms.positions[2] - atoms.positions[1], atoms.positions[0] - atoms.positions[1]
        tip = Atoms("N", [1.13 * link / np.linalg.norm(link)])
        tip.rotate(bend, np.cross(link, arm))
        bent.positions[3] = atoms.positions[2] + tip.positions[0]
        found.add(perceived(from_atoms(0, bent)).identity)
    assert len(found) == 1
