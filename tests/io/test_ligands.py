"""PDB, PDBQT and MOL2 files, with their elements, hydrogens and charges; and PDB outputs."""

import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from chemistry import embedded
from rdkit import Chem
from rdkit.Chem import AllChem
from round_trips import as_atoms, checked, evaluated, read_as, through_journal
from samples import ROOT, copper, structures

from autobatch.core.errors import InputError, OutputError
from autobatch.io.inputs import Input

FAULTS = ROOT / "tests" / "fixtures" / "faults"
LACKS, UNSTATED = "it lacks hydrogens", "its bonds imply a charge that it does not state"


def pdb(smiles, columns=80, connections=True):
    lines = Chem.MolToPDBBlock(embedded(smiles)).splitlines()
    return "".join(f"{t[:columns]}\n" for t in lines if connections or "CONECT" not in t)


def records(atoms, names, residue="LIG", tail=""):
    return "".join(
        f"HETATM{n:5} {name:4} {residue:>3}     1    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00{tail}\n"
        for n, (name, (x, y, z)) in enumerate(zip(names, atoms, strict=True), 1)
    )


def only(content, name="in.pdb"):
    (structure,) = read_as(name, content)
    return structure


def formula(structure):
    return as_atoms(structure).get_chemical_formula()


def test_the_files_that_went_wrong():
    (alanine,) = map(checked, Input(FAULTS / "alanine_no_elements.pdb"))
    assert (formula(alanine), alanine.rejection, alanine.flags) == ("C3H7NO2", None, ())
    (aspirin,) = Input(FAULTS / "aspirin_no_hydrogens.pdb")
    assert checked(aspirin, freeze_element=["heavy"], charge=0).rejection.startswith(LACKS)


@pytest.mark.parametrize(
    ("smiles", "names"),
    [
        ("NCCS", "NE CA CD SG HE HF 1HH3 2HH3 HG HO HS"),
        ("ClC(Br)O", "CL1 CL BR OS 1H HO"),
        ("C[Se]P(=O)(F)F", "CE SE PB OG FE F2 H1 H2 H3"),
        ("Cl[SiH2]N", "Cl Si NA H1 H2 HE1 HE2"),
    ],
)
@pytest.mark.parametrize("indent", ["", " "])
def test_names_give_the_elements_wherever_they_begin(smiles, names, indent):
    molecule = embedded(smiles)
    names = [(indent + name)[-4:] for name in names.split()]
    structure = only(records(molecule.GetConformer().GetPositions(), names))
    assert structure.numbers.tolist() == [atom.GetAtomicNum() for atom in molecule.GetAtoms()]


def test_ions_and_metals_keep_their_two_letters():
    water = [(2.3, 0, 0), (2.9, 0.76, 0), (2.9, -0.76, 0)]
    for name, residue, symbol in [(" CA", "CA", "Ca"), ("NA", "NA", "Na"), (" SOD", "SOD", "Na")]:
        content = records([(0, 0, 0)], [name], residue) + records(water, ["OW", "HW1", "HW2"])
        assert list(as_atoms(only(content)).symbols) == [symbol, "O", "H", "H"]
    square = [(0, 0, 0), (2.3, 0, 0), (0, 2.3, 0), (-2.05, 0, 0), (0, -2.05, 0)]
    assert formula(only(records(square, [" PT", " CL1", " CL2", " NA", " NB"]))) == "Cl2N2Pt"
    assert formula(only(records([(0, 0, 0), (3.8, 0, 0)], ["CA", "CA"], "GLY"))) == "C2"
    with pytest.raises(InputError, match=r"in\.pdb:4: the name 'MW' gives no element"):
        only(records([*water, (2.45, 0, 0)], ["OW", "HW1", "HW2", "MW"]))


@pytest.mark.parametrize(
    "tail", ["          CL1-", "           Cl1-", "         Cl 1-", "          CL-1"]
)
def test_an_element_and_a_charge_a_column_out_of_place(tail):
    structure = only(records([(0, 0, 0)], ["X1"], tail=tail))
    assert (formula(structure), structure.charge) == ("Cl", -1)


def test_deuterium():
    heavy = pdb("O").replace("H1  UNL", "D1  UNL").replace(" H  \n", " D  \n", 1)
    for content in (heavy, re.sub(r"(?m)(?<=^.{66}).*", "", heavy)):
        np.testing.assert_allclose(only(content).masses, [15.999, 2.014, 1.008], atol=1e-3)


@pytest.mark.parametrize("connections", [True, False])
@pytest.mark.parametrize("model", ["gfn2-xtb", "orb-v3"])
def test_a_charge_that_the_bonds_imply_must_be_stated(connections, model):
    for smiles, charge in [("CCC[NH3+]", 1), ("[NH3+]CC[NH3+]", 2), ("C[n+]1ccccc1", 1)]:
        unmarked = pdb(smiles, 78, connections)
        reason = checked(only(unmarked), model=model).rejection
        assert re.match(f"{UNSTATED}: (N. has 4 bonds|with a total).*--charge", reason)
        for structure in (
            checked(only(unmarked), model=model, charge=charge),
            checked(only(pdb(smiles, 80, connections)), model=model),
        ):
            assert (structure.rejection, structure.charge) == (None, charge)
    for smiles in ("[NH3+]CC(=O)[O-]", "C[N+](=O)[O-]", "CS(C)=O", "COP(=O)(O)O", "N#CC#N"):
        assert checked(only(pdb(smiles, 78, connections)), model=model).rejection is None
    assert checked(only(pdb("[CH3]", 78, connections)), model=model, spin=2).rejection is None


def test_conect_tells_a_dication_from_the_molecule_with_two_more_electrons():
    viologen = pdb("C[n+]1ccc(cc1)-c1cc[n+](C)cc1", 78)
    atoms, connections = viologen.split("CONECT", 1)
    models = f"MODEL 1\n{atoms}ENDMDL\nMODEL 2\n{atoms}ENDMDL\nCONECT{connections}"
    assert [checked(s).rejection[: len(UNSTATED)] for s in read_as("in.pdb", models)] == [
        UNSTATED
    ] * 2


def test_a_box_does_not_hide_what_is_missing():
    box = "CRYST1   30.000   30.000   30.000  90.00  90.00  90.00 P 1           1\n"
    assert checked(only(box + pdb("CC[NH3+]", 78))).rejection.startswith(UNSTATED)
    whole = checked(only(box + pdb("CCN")))
    assert whole.periodic and whole.rejection is None


def test_the_cell_of_a_protein_leaves_its_ligand_a_molecule():
    cell = "CRYST1{0:9.3f}{0:9.3f}{0:9.3f}  90.00  90.00  90.00 P 21 21 21    4\n"
    ligand = only(cell.format(60) + pdb("CCO"))
    assert (ligand.periodic, ligand.flags, ligand.rejection) == (False, ("asymmetric_unit",), None)
    assert "space group P 21 21 21" in only(cell.format(6) + pdb("CCO")).rejection
    for dummy in (cell.format(0), cell.format(1), "CRYST1\n"):
        assert not only(dummy + pdb("CCO")).cell.any()


def test_each_alternate_location_is_a_structure():
    *common, last = pdb("CO", connections=False).splitlines()[:-1]
    first = f"{last[:16]}A{last[17:]}"
    second = f"{last[:16]}B{last[17:30]}{float(last[30:38]) + 0.1:8.3f}{last[38:]}"
    a, b = read_as("in.pdb", "\n".join([*common, first, second]))
    assert [(formula(s), s.info["alternate_location"]) for s in (a, b)] == [
        ("CH4O", k) for k in "AB"
    ]
    assert np.abs(a.positions - b.positions).sum() == pytest.approx(0.1)
    unlike = second.replace(" H  ", " F  ")
    assert "partly occupied" in only("\n".join([*common, first, unlike])).rejection


def test_a_damaged_model_costs_only_itself():
    good = pdb("O")
    for bad in (good.replace("HETATM    2", " HETATM    2"), good[:40] + "\nEND\n"):
        found = read_as("in.pdb", good + bad + good)
        assert [len(s) for s in found] == [3, 0, 3] and "columns 31 to 54" in found[1].rejection


def pdbqt(molecule, kept, score):
    types = {"N": "NA", "O": "OA"}
    AllChem.ComputeGasteigerCharges(molecule)
    lines = ["MODEL 1", f"REMARK VINA RESULT:    {score}      0.000      0.000", "ROOT"]
    for atom, line in zip(
        molecule.GetAtoms(), Chem.MolToPDBBlock(molecule).splitlines(), strict=False
    ):
        kind = "A" if atom.GetIsAromatic() and atom.GetAtomicNum() == 6 else atom.GetSymbol()
        charge = atom.GetDoubleProp("_GasteigerCharge")
        lines += [f"{line[:66]}    {charge:6.3f} {types.get(kind, kind)}"] * kept(atom)
        lines += ["ENDROOT", "BRANCH   1   2"] * (atom.GetIdx() == 0)
    return "\n".join([*lines, "ENDBRANCH   1   2", "TORSDOF 1", "ENDMDL", ""])


def test_a_docked_pose_says_that_it_lacks_hydrogens():
    molecule = embedded("[NH3+]Cc1ccncc1O")

    def polar(atom):
        return atom.GetAtomicNum() > 1 or atom.GetNeighbors()[0].GetAtomicNum() != 6

    content = pdbqt(molecule, polar, -7.5) + pdbqt(molecule, lambda _: True, -6.1)
    united, whole = map(checked, read_as("poses.pdbqt", content))
    assert united.rejection.startswith(f"{LACKS}, as most PDBQT")
    assert (formula(whole), whole.charge, whole.rejection) == ("C6H9N2O", 1, None)
    assert whole.info["vina_score"] == -6.1


def mol2(smiles, types, charges=None, more=""):
    molecule, types = embedded(smiles), types.split()
    types += ["H" if "." in "".join(types) else "ho"] * (molecule.GetNumAtoms() - len(types))
    atoms = "".join(
        f"{n + 1} A{n} {x:.4f} {y:.4f} {z:.4f} {types[n]}"
        + ("" if charges is None else f" 1 LIG {charges / len(types):.4f}")
        + "\n"
        for n, (x, y, z) in enumerate(molecule.GetConformer().GetPositions())
    )
    bonds = "".join(
        f"{b.GetIdx() + 1} {b.GetBeginAtomIdx() + 1} {b.GetEndAtomIdx() + 1} 1\n"
        for b in molecule.GetBonds()
    )
    return (
        f"# a comment\n@<TRIPOS>MOLECULE\n{smiles}\n{len(types)} {molecule.GetNumBonds()}\nSMALL\n"
        f"USER_CHARGES\n\n@<TRIPOS>ATOM\n{atoms}{more}@<TRIPOS>BOND\n{bonds}"
    )


def test_each_molecule_of_a_mol2_file_has_its_elements_and_charge():
    marks = "@<TRIPOS>UNITY_ATOM_ATTR\n2 1\ncharge -1\n"
    wanted = {
        mol2("CC(=O)[O-]", "C.3 C.2 O.co2 O.co2"): ("C2H3O2", -1),
        mol2("C[NH3+]", "C.3 N.4", charges=0.02): ("CH6N", 1),
        mol2("NC(N)=N", "N.pl3 C.cat N.pl3 N.pl3"): ("CH5N3", 0),
        mol2("CS(=O)(=O)[O-]", "C.3 S.o2 O.co2 O.co2 O.co2"): ("CH3O3S", -1),
        mol2("C[S-]", "C.3 S.3", more=marks): ("CH3S", -1),
        mol2("Clc1cc[nH+]cc1", "cl ca ca ca na ca ca", charges=1): ("C5H5ClN", 1),
        mol2("BrCOC", "BR CT OS CT"): ("C2H5BrO", 0),
    }
    found = [*map(checked, read_as("ligands.txt", "".join(wanted)))]
    assert [(formula(s), s.charge) for s in found] == list(wanted.values())
    assert [s.rejection for s in found] == [None] * len(wanted)
    assert found[0].info["name"] == "CC(=O)[O-]"
    unstated = only(mol2("c1cc[nH+]cc1", "C.ar C.ar C.ar N.ar C.ar C.ar"))
    assert checked(unstated).rejection.startswith(UNSTATED)


def test_a_mol2_record_that_is_cut_short_or_bare():
    good = mol2("CO", "C.3 O.3")
    cut = good[: good.index("6 A5")]
    bare = re.sub(r"(?m)^.* H\n|(?s:@<TRIPOS>BOND.*)", "", good).replace("\n6 5\n", "\n2\n")
    first, second, third = map(checked, read_as("in.mol2", cut + bare + good))
    assert (
        "line 2 of its input is damaged (this molecule claims 6 atoms, and has 5" in first.rejection
    )
    assert second.rejection.startswith(LACKS) and third.rejection is None


def test_other_programs_read_the_molecule_in_a_pdb_output():
    smiles = "[NH3+][C@@H](Cc1ccc(Cl)cc1)C(=O)[O-]"
    ligand = checked(only(pdb(smiles, 66, connections=False).replace("UNL  ", "F4C B")))
    (again,) = through_journal([evaluated(ligand)], "out.pdb")
    molecule = Chem.MolFromPDBFile("out.pdb", proximityBonding=False)
    assert Chem.MolToSmiles(molecule) == Chem.CanonSmiles(smiles)
    residue = molecule.GetAtomWithIdx(7).GetPDBResidueInfo()
    assert (residue.GetName(), residue.GetResidueName(), residue.GetChainId()) == (
        "CL1 ",
        "F4C",
        "B",
    )
    np.testing.assert_equal(again.arrays, ligand.arrays)
    assert max(map(len, Path("out.pdb").read_text().splitlines())) <= 80


def test_a_pdb_output_has_cryst1_only_where_that_is_true():
    turned = copper()
    turned.rotate(30, "z", rotate_cell=True)
    found = through_journal(map(evaluated, structures([copper(), turned])), "out.pdb")
    np.testing.assert_allclose([s.cell for s in found], [copper().cell, turned.cell])
    assert [atoms.pbc.all() for atoms in ase.io.read("out.pdb", ":2")] == [True, False]
    with pytest.raises(OutputError, match="no room"):
        through_journal(map(evaluated, structures([Atoms("He", [[-2000, 0, 0]])])), "far.pdb")
    assert not Path("far.pdb").exists()


@pytest.mark.parametrize("name", ["continued_line.mol2", "empty_fields.mol2"])
def test_mol2_with_continued_lines_and_empty_fields(name):
    water = only((FAULTS / name).read_text())
    assert (water.numbers.tolist(), water.positions[2].tolist()) == ([8, 1, 1], [-0.24, 0.93, 0])
    assert water.arrays["partial_charges"].tolist() == [-0.8, 0.4, 0.4]
