"""Lists and tables of SMILES as people save them, and SMILES among a command's arguments."""

import gzip
from pathlib import Path

import pytest
from round_trips import WATER, read_as

from autobatch.core.errors import InputError
from autobatch.core.events import drained
from autobatch.workflows.job.inputs import OwnOutputs, find_inputs

ALANINE, DIOXANE = "C[C@H](N)C(=O)O", "C1COCCO1"
TWO = [(ALANINE, "L alanine"), (DIOXANE, "1,4-dioxane")]
TABLE = f'name,smiles\nL alanine,{ALANINE}\n"1,4-dioxane",{DIOXANE}\n'


def named(structures):
    assert [s.index for s in structures] == list(range(len(structures)))
    return [(s.smiles, s.info["name"]) for s in structures]


def inputs(*arguments, smiles=True):
    return drained(find_inputs(arguments, None, OwnOutputs(), smiles), lambda event: None)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.smi", "{0} {1}\n{2}  {3}"),
        ("a.SMILES", "\ufeff{0}\t{1}\r\n\r\n{2}\t{3}\t\r\n"),
        ("a.ism", "# SMILES of my set\n{0}\t{1}\n# CCO left out\n  {2} {3}\n"),
        ("a.can", "SMILES Name\n{0} {1}\nSMILES Name\n{2} {3}\n"),
        ("a.smi", "#name smiles\n{1} {0}\n{3} {2}\n"),
        ("a.smi", "{1} {0}\n{3} {2}\n"),
        ("a.smi", '"{0}" "{1}"\n{2}\xa0{3}\n'),
        ("a.smi", "{0},{1}\n{2},{3}\n"),
        ("a.smi", "{0}|{1}\n{2}|{3}\n"),
        ("a.txt", "{0} {1}\n{2} {3}\n"),
        ("a.txt", "Compound\tSmiles\n{1}\t{0}\n{3}\t{2}\n"),
        ("a.csv", '{1},{0}\n"{3}",{2}\n'),
        ("a.csv", "smiles, name\n{0}, {1}\n,\n{2}, {3}\n"),
        ("a.csv", "sep=;\nMy SMILES, March;;\n;;\nNo;Title;SMILES\n1;{1};{0}\n2;{3};{2}\n"),
        ("a.csv", '#,ID,canonical_smiles,note\n#1,{1},{0},"a\n\nb"\n#2,"{3}","{2}",\n'),
        ("a.csv", ',ligand_smiles,mol_name\n0,{0},{1}\n1,{2},"{3}"\n'),
        ("a.tsv", "Structure\tMolecule ChEMBL ID\n{0}\t{1}\n{2}\t{3}\n"),
        ("a.tsv", "CID\tCanonicalSMILES\tIsomericSMILES\tTitle\n1\tC\t{0}\t{1}\n2\tC\t{2}\t{3}\n"),
    ],
)
def test_every_layout_gives_the_same_molecules(name, layout):
    assert named(read_as(name, layout.format(*TWO[0], *TWO[1]))) == TWO


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.csv", "name,smiles\nx,CCO\n#12a,CO\n# a note\n#13 B,CC", ["x", "#12a", "#13 B"]),
        ("a.csv", "name,smiles\n#a,CCO\n# 2,CO\n// 3,CN", ["#a", "# 2", "// 3"]),
        ("a.tsv", "#a\tCCO\n#b\tCO\n", ["#a", "#b"]),
        ("a.smi", "x CCO\n#12a CO\n# left out CN\n", ["x", "#12a"]),
        ("a.csv", "chembl_id,smiles,label\nX1,CCO,active\nX2,CO,inactive", ["X1", "X2"]),
        ("a.csv", "Molecule ChEMBL ID;Smiles;Target Name\nX1;CCO;A\nX2;CO;B", ["X1", "X2"]),
        ("a.csv", "assay_id,smiles,label\nA1,CCO,1\nA2,CO,0", ["CCO", "CO"]),
        ("a.csv", "smiles,label\nCCO,ethanol\nCO,methanol", ["ethanol", "methanol"]),
        ("a.csv", "smiles,batch name\nCCO,B\nCO,B", ["CCO", "CO"]),
        ("a.csv", "ethanol,CCO,0.5\nmethanol,CO,0.3", ["ethanol", "methanol"]),
        ("a.csv", "ethanol,CCO,\nmethanol,CO,0.3", ["ethanol", "methanol"]),
        ("a.csv", '"ethyl\nalcohol",CCO\nmethanol,CO', ["ethyl\nalcohol", "methanol"]),
        ("a.csv", "CCO,7,ethanol\nCO,8,methanol", ["ethanol", "methanol"]),
        ("a.csv", "CCO,702\nCO,887", ["702", "887"]),
        ("a.smi", "CCO -0.31\nCO -0.77", ["CCO", "CO"]),
    ],
)
def test_every_row_is_read_and_only_names_are_names(name, text, names):
    assert [found for _, found in named(read_as(name, text))] == names


def test_a_name_of_two_lines():
    assert named(read_as("a.csv", 'name,smiles\n"a\nb",CCO\nc,CN')) == [
        ("CCO", "a\nb"),
        ("CN", "c"),
    ]


def test_encodings_and_compression():
    assert named(read_as("a.csv.gz", gzip.compress(TABLE.encode()))) == TWO
    assert named(read_as("a.txt", TABLE.encode("utf-16"))) == TWO


@pytest.mark.parametrize("header", ["", "smiles\n", "Canonical SMILES\n"])
def test_a_molecule_without_a_name_is_called_by_its_smiles(header):
    assert named(read_as("a.csv", f"{header}CCO\nCN\n")) == [("CCO", "CCO"), ("CN", "CN")]


def test_names_that_look_like_smiles_stay_names():
    assert named(read_as("a.smi", "[C-]#[O+] CO\nC1CC NO\n"))[0] == ("[C-]#[O+]", "CO")
    assert named(read_as("a.csv", "C1,CCO\nC2,CCN\n")) == [("CCO", "C1"), ("CCN", "C2")]


@pytest.mark.parametrize("layout", ["{} x y", "{},x y", '"{}",x y', "smiles,id\n{},x y"])
def test_cxsmiles(layout):
    racemate = "C[C@H](O)[C@H](C)F |&1:1,3|"
    assert named(read_as("a.smi", layout.format(racemate))) == [(racemate, "x y")]


def test_other_columns_become_keys():
    (one,) = read_as("a.csv", "ID,SMILES,lot,pKa,note,empty,energy\n12,CCO,007,15.9,T,,-1.5\n")
    keys = {"name": "12", "ID": "12", "SMILES": "CCO", "lot": "007", "pKa": 15.9, "note": "T"}
    assert one.info == keys | {"input_energy": -1.5}


def test_columns_of_charge_and_spin():
    text = "smiles,Charge,multiplicity\n[OH-],\u22121,\n[CH2],,1\n[CH3],,\nCCO,1,1\nCCO,0,x\n"
    *sound, contradicted, misspelt = read_as("a.csv", text)
    assert [(s.charge, s.spin) for s in sound] == [(-1, None), (0, 1), (0, 2)]
    assert contradicted.smiles is None and "says 1 on line 5" in contradicted.rejection
    assert misspelt.smiles is None and "multiplicity=x" in misspelt.rejection


def test_a_bad_smiles_costs_only_its_row_even_if_all_are_bad():
    causes = {
        **dict.fromkeys(["not_a_smiles", "C1CC", "CC(C", "C[NH3+", "C[Xx]"], "is no SMILES"),
        "c1ccnc1": "[nH]",
        "CN(C)(C)C": "N2 has too many bonds",
        "CCO\u2013": "is no SMILES",
        "CC=[C@]=CC": "allene",
        "C1CC/C=C/CC1": "trans double bond in a ring of seven",
    }
    found = read_as("a.smi", "".join(f"{smiles} x\n" for smiles in causes) * 12)
    assert len(found) == 12 * len(causes) and not any(s.smiles for s in found)
    for line, (smiles, cause) in enumerate(causes.items(), 1):
        reason = found[line - 1].rejection
        assert f"'{smiles}' on line {line} " in reason and cause in reason and ";" in reason


def test_rows_in_doubt_are_named():
    text = "smiles,name,mw\n,a,1\nCC O,b,2\n#N/A,c,3\nClCCCl,1,2-DCE,99\nCCO,e,46\n"
    *bad, good = read_as("a.csv", text)
    for structure, cause in zip(bad, ["''", "'CC O'", "#N/A", "put quotes"], strict=True):
        assert structure.smiles is None and cause in structure.rejection
    assert good.smiles == "CCO"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reactant_smiles,product_smiles\nCCO,CC=O\n", "'reactant_smiles' and 'product_smiles'"),
        ("CCO,CC=O\nCN,C=N\n", "columns 1 and 2 both"),
        ("x,y\n1,2\n", "no column holds SMILES"),
        ('smiles,name\nCCO,"ethanol\nCCN,ethylamine\nC,"methane"\n', ":2: a quote is not closed"),
        ("smiles,name,pIC50\n", "holds no structures"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_as("a.csv", text)


def test_typed_smiles_are_one_input():
    Path("CO").write_text(f"3\n\n{WATER}")
    typed = ["F/C=C/F", "CCO ethanol", "C" * 400, "C1CC", "c1cccc1", "CH3CH2OH", "CC(=O)Oh", "N.Cl"]
    file, source = inputs(typed[0], "CO", *typed[1:])
    assert file.path == Path("CO")
    assert (source.stem, source.output_suffix, source.metadata) == ("C2H2F2", ".sdf", {})
    assert [s.smiles is None for s in source] == [False] * 3 + [True] * 4 + [False]
    assert named(list(source))[1] == ("CCO", "ethanol")
    assert inputs(*typed)[0].digest == source.digest != inputs(*typed[1:])[0].digest
    assert inputs("C1CC")[0].stem == "smiles"


@pytest.mark.parametrize(
    "name", ["molecuels.smi", "data/x.xyz", "C6H6.xyz", "CC(=O)O.sdf", "POSCAR", "conf1", "cons/"]
)
def test_a_mistyped_file_name_is_no_smiles(name):
    with pytest.raises(InputError, match=r"No such file or directory$"):
        inputs(name)


def test_only_a_search_takes_a_folder_for_its_smiles():
    (folder := Path("set")).mkdir()
    for name, text in {
        "a.smi": "CCO",
        "b.csv": TABLE,
        "c.txt": "C",
        "d.xyz": f"3\n\n{WATER}",
    }.items():
        (folder / name).write_text(text)
    assert [(s.stem, s.output_suffix) for s in inputs("set")] == [("a", ".sdf"), ("d", ".xyz")]
    assert [s.stem for s in inputs(folder, smiles=False)] == ["d"]
    (folder / "d.xyz").unlink()
    with pytest.raises(InputError, match="for its SMILES, use `relax search`"):
        inputs(folder, smiles=False)


@pytest.mark.parametrize("command", ["run", "plan"])
@pytest.mark.parametrize("argument", ["a.csv", "CC(=O)O", "C" * 300], ids=["file", "typed", "long"])
def test_other_commands_point_to_the_search(relax, command, argument):
    Path("a.csv").write_text(TABLE)
    done = relax(command, argument, "--model", "gfn2-xtb")
    assert done.returncode == 2 and "`relax search`" in " ".join(done.stderr.split())
