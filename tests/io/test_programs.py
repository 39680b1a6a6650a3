"""The inputs of Gaussian, ORCA, Turbomole and Avogadro: all that they state is kept or refused."""

import bz2
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.units import Bohr
from round_trips import as_atoms, checked, held, read_as, through_journal
from samples import ROOT

from autobatch.core.errors import InputError
from autobatch.core.results import Outcome, Record, Status
from autobatch.io.inputs import Input
from autobatch.io.keys.stated_job import StatedJob

FAULTS = ROOT / "tests" / "fixtures" / "faults"
PEROXIDE = [("H", 0, 1, 0), ("O", 0, 0, 0), ("O", 1.5, 0, 0), ("H", 1.5, 0, 1)]
"""With right angles, and a dihedral of 90°."""
XYZ = "".join("{} {:.1f} {:.1f} {:.1f}\n".format(*atom) for atom in PEROXIDE)
COORD = "".join("{1} {2} {3} {0}\n".format(*atom).lower() for atom in PEROXIDE)
BONDS = {(1, 2): 1.0, (2, 3): 1.5, (3, 4): 1.0}


def gaussian(route="opt=modredundant", atoms=XYZ, after="", state="0 1"):
    return f"%mem=1GB\n#p hf/sto-3g {route}\n\nperoxide\n\n{state}\n{atoms}\n{after}\n\n"


def orca(settings="", atoms=XYZ, opening="* xyz 0 1"):
    return f"# peroxide\n! HF Opt\n{settings}\n{opening}\n{atoms}*\n"


def only(name, content):
    (structure,) = read_as(name, content)
    return structure


def is_peroxide(structure):
    atoms = as_atoms(structure)
    found = [atoms.get_distance(1, 2), atoms.get_angle(0, 1, 2), atoms.get_dihedral(0, 1, 2, 3)]
    return list(atoms.symbols) == [*"HOOH"] and found == pytest.approx([1.5, 90, 90], abs=1e-4)


def test_a_frozen_bond_keeps_its_length(relax):
    for route in ("opt(modred)", "opt=modredundant"):
        job = (FAULTS / "frozen_bond.gjf").read_text().replace("opt(modred)", route)
        Path("in.gjf").write_text(job)
        Path("in.relaxed.xyz").unlink(missing_ok=True)  # or its result would be reused
        done = relax("run", "in.gjf", "--model", "gfn2-xtb")
        assert done.returncode == 0 and "Keeping the constraints" in done.stderr
        water = ase.io.read("in.relaxed.xyz")
        assert water.get_distances(0, [1, 2]) == pytest.approx([1.2, 0.96], abs=0.01)
        assert water.get_distance(0, 1) == pytest.approx(1.2, abs=5e-4)


def test_the_files_that_went_wrong():
    (sulfide,) = map(as_atoms, Input(FAULTS / "zmatrix_variables.gjf"))
    assert sulfide.get_chemical_formula() == "H2S"
    assert [*sulfide.get_distances(0, [1, 2]), sulfide.get_angle(1, 0, 2)] == pytest.approx(
        [1.34, 1.35, 92.1]
    )
    waters = [as_atoms(s).get_distance(0, 1) for s in Input(FAULTS / "three_conformers.cjson")]
    assert waters == pytest.approx([0.96, 1.0, 0.9])
    (chloride,) = Input(FAULTS / "lower_case_symbols.mol")
    assert (as_atoms(chloride).get_chemical_formula(), chloride.rejection) == ("CH3Cl", None)


ZMATRIX = "H\nO 1 oh\nO 2 oo 1 a\nH 3 oh 2 a 1 -d\n"
VALUES = "oh 1.0\noo=1.5\na = 90.\nd -90.0\n"
SAME_MOLECULE = {
    "clean.gjf": gaussian(),
    "latin-1.gjf": gaussian().replace("peroxide", "1.5 Å\xa0!").encode("latin-1"),
    "utf-16.com": gaussian().replace("\n", "\r\n").encode("utf-16"),
    "packed.gjf.bz2": bz2.compress(gaussian().encode()),
    "by_content.inp": gaussian(),
    "commas.gjf": gaussian(atoms=XYZ.replace(" ", ",").lower(), state="0,1"),
    "numbers.gjf": gaussian(atoms=XYZ.replace("H", "1").replace("O", "8")),
    "oniom.gjf": gaussian(atoms=XYZ.replace("H ", "H-HO-0.4 0 ").replace("\n", " L\n")),
    "basis.gjf": gaussian("gen geom=connectivity", after="1 2 1.0\n2\n\nO 0\nD 1 1.00\n1.0 1.0"),
    "bohr.gjf": gaussian("units=bohr", XYZ.replace("1.5", str(1.5 / Bohr))),
    "variables.gjf": gaussian("opt", ZMATRIX, VALUES),
    "heading.gjf": gaussian("opt", f"{ZMATRIX}  Variables:\n{VALUES}"),
    "labels.gjf": gaussian("", "Ha\nO1 Ha 1.\nO2 O1 1.5 Ha 90.\nHb O2 1. O1 90. Ha 90. 0\n"),
    "dummy.gjf": gaussian("", "H\nO 1 1.\nO 2 1.5 1 90.\nX 3 1. 2 90. 1 0.\nH 3 1. 2 90. 4 90.\n"),
    "checkpoint.gjf": gaussian() + "--Link1--\n%chk=a\n# freq geom=allcheck\n\n",
    "restart.gjf": gaussian() + "--Link1--\n%chk=a\n# opt=restart\n\ntitle\n\n0 1\n\n",
    "integers.gjf": gaussian(atoms="1 0 1 0\n8 0 0 0\n8 1.5 0 0\n1 1.5 0 1\n"),
    "orca.inp": orca(),
    "orca.com": orca("%pal nprocs 4 end", XYZ.replace("O ", "O(2) "), "*xyz 0 1"),
    "bohrs.inp": orca("! Bohrs", XYZ.replace("1.5", str(1.5 / Bohr))),
    "basis.inp": orca(
        atoms=XYZ.replace("\nO 1", "\nnewgto\nS 1\n1 0.5 1.0\nend\nO 1") + "DA 1 1 1"
    ),
    "parameter.inp": orca("%paras r = 1.5; end", XYZ.replace("1.5", "{R}")),
    "gzmt.inp": orca("", "H\nO 1 1\nO 2 1.5 1 90\nH 3 1 2 90 1 90\n", "* gzmt 0 1"),
    "int.inp": orca(
        "", "H 0 0 0 0 0 0\nO 1 0 0 1 0 0\nO 2 1 0 1.5 90 0\nH 3 2 1 1 90 90", "*int 0 1"
    ),
    "long.inp": f"! HF\n%coords\n CTyp xyz\n Charge 0\n Mult 1\n coords\n{XYZ} end\nend\n",
    "coord": f"$coord angs\n{COORD}$eht charge=0 unpaired=0\n$end\n",
    "a.tmol": f"$title\n$chrg 0\n$spin 0\n$coord\n{COORD.replace('1.5', str(1.5 / Bohr))}$end\n",
}


@pytest.mark.parametrize("name", SAME_MOLECULE)
def test_one_molecule_in_many_spellings(name):
    structure = only(name, SAME_MOLECULE[name])
    assert is_peroxide(structure)
    assert (structure.charge, structure.spin, structure.constraints) == (0, 1, [])
    assert structure.flags == ("converted_units",) * ("bohr" in name)
    assert structure.rejection is None and "unsupported_constraint" not in structure.info


def geom(text):
    return orca(f"%geom\n{text}\nend")


def coord(groups, atoms=COORD):
    return f"$coord angs\n{atoms}{groups}\n$end\n"


def cjson(atoms=None, **more):
    listed = {"elements": {"number": [1, 8, 8, 1]}}
    listed["coords"] = {"3d": [x for _, *position in PEROXIDE for x in position]}
    return json.dumps({"chemicalJson": 1, "atoms": listed | (atoms or {})} | more)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (gaussian("opt", XYZ.replace("O ", "O -1 ").replace("H ", "H 0 ")), {2: "xyz", 3: "xyz"}),
        (gaussian(after="X 1 F\n2,3 f\nA 2 3 4 F"), {1: "xyz", (2, 3): 1.5, (2, 3, 4): 90}),
        (gaussian("opt=(tight,modredun)", after="D 4 3 2 1 120 F"), {(1, 2, 3, 4): 120}),
        (gaussian(after="B 2 3 =1.4 B\nB 2 3 F"), {(2, 3): 1.4}),
        (gaussian(after="* 2 3 * F\nB 1 4 B"), {(1, 2, 3, 4): 90}),
        (gaussian(after="B * * F\nB 3 2 A"), {(1, 2): 1, (3, 4): 1}),
        (gaussian("opt=modred geom=connectivity", after="1 2 1.0\n2\n\nB 1 2 F"), {(1, 2): 1}),
        (
            gaussian("opt=readopt", after="noatoms atoms=H notatoms=4"),
            dict.fromkeys((2, 3, 4), "xyz"),
        ),
        (
            gaussian("opt=addgic", after="oo(freeze)=R(2,3)\nBond(1,2) freeze"),
            {(1, 2): 1, (2, 3): 1.5},
        ),
        (gaussian("opt", ZMATRIX, "oh 1.0\na 90.0\nd -90.0\n\noo 1.5"), {(2, 3): 1.5}),
        (gaussian("popt", ZMATRIX.replace("-d", "90."), VALUES), {(1, 2, 3, 4): 90}),
        (gaussian("opt", ZMATRIX, VALUES.replace("1.0", "1.0 F")), {(1, 2): 1, (3, 4): 1}),
        (geom("Constraints\n{B 1 2 1.4 C}\n{ C 0 C } # {C 3 C}\nend"), {1: "xyz", (2, 3): 1.4}),
        (geom("constraints {D * 1 2 * C} {Z 1:2 C} end"), {2: "z", 3: "z", (1, 2, 3, 4): 90}),
        (geom("constraints {B * * C} end"), BONDS),
        (geom("constraints {C 0:2 C} end\ninvertConstraints true"), {4: "xyz"}),
        *(
            (geom(f"optimizeHydrogens {value}"), {2: "xyz", 3: "xyz"})
            for value in ("true", "on", "Yes", "1", "= True")
        ),
        (geom("optimizeHydrogens off\nfreezeHydrogens on"), {1: "xyz", 4: "xyz"}),
        (geom("constraints {C 0:2 C} end\ninvertConstraints 1"), {4: "xyz"}),
        *(
            (gaussian("opt=ReadOptimize", after=listed), {1: "xyz", 4: "xyz"})
            for listed in (
                "noatoms\n2,3",
                "noatoms 2 3",
                "noatoms\n2\n3",
                "noatoms\n2-4 notatoms=H",
            )
        ),
        (gaussian("opt=rdopt", after="notatoms=1,\nnotatoms=4"), {1: "xyz", 4: "xyz"}),
        (
            gaussian("opt=rdopt geom=conn", after="1 2 1.0\n2\n3\n4\n\nnoatoms\n2 3"),
            {1: "xyz", 4: "xyz"},
        ),
        (gaussian("opt=nofreeze", XYZ.replace("O ", "O -1 ")), {}),
        (orca(atoms=XYZ.replace("1.5 0.0 0.0", "1.5$ 0.0 0.0$")), {3: "xz"}),
        (coord("", COORD.replace("o\n", "o f\n")), {2: "xyz", 3: "xyz"}),
        (coord("$fix\n atoms: 1-2\n elements: H"), dict.fromkeys((1, 2, 4), "xyz")),
        (coord("$fix\n elements: 8"), {2: "xyz", 3: "xyz"}),
        (
            coord("$constrain\n force constant=1\n distance: 2, 3, 1.4\n angle: 1,2,3,auto"),
            {(2, 3): 1.4, (1, 2, 3): 90},
        ),
        (coord("$intdef\n1 k 1.0 stre 1 2\n2 f 1.0 bend 1 3 2 val=90.0"), {(1, 2, 3): 90}),
        (cjson({"frozen": [1, 0, 0, 0]}, constraints=[[1.4, 1, 2]]), {1: "xyz", (2, 3): 1.4}),
    ],
)
def test_constraints_are_kept_and_can_be_released(content, wanted):
    assert held(only("input", content)) == wanted
    assert held(only("input", content), release=True) == {}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (gaussian(after="D 1 2 3 4 S 12 30.0"), "D 1 2 3 4 S 12 30.0"),
        (gaussian(after="L 1 2 3 -1 F"), "L 1 2 3 -1 F"),
        (gaussian(after="B 1 2 += 0.1 F"), "+= 0.1"),
        (gaussian(after="B 1 2 1.2"), "not frozen"),
        (gaussian("opt", after="B 1 2 F"), "the route does not ask"),
        (gaussian("opt=addgic", after="s(freeze)=R(1,2)-R(3,4)"), "R(1,2)-R(3,4)"),
        (gaussian("scan", ZMATRIX, VALUES.replace("1.5", "1.5 5 0.1")), "the scan oo=1.5 5 0.1"),
        (gaussian("opt", XYZ.replace("O ", "O -2 ")), "rigid fragment"),
        (geom("Scan\nB 1 2 = 1.3, 1.6, 4\nend"), "the scan B 1 2 = 1.3, 1.6, 4"),
        (gaussian("opt=(InitialHarmonic=500)"), "InitialHarmonic"),
        (gaussian("opt=readopt", after="notresidue=ALA"), "notresidue=ALA"),
        (gaussian(after="@frozen.txt"), "@frozen.txt"),
        (gaussian("") + "--Link1--\n# opt=modred geom=allcheck\n\nB 1 2 F\n", "a later job"),
        (geom("ConstrainFragments {1} end"), "constrainfragments"),
        (geom("Constraints {I 0 1 2 3 C} end"), "{I 0 1 2 3 C}"),
        (coord("$constrain\n atoms: 1-3"), "$constrain atoms: 1-3"),
        (coord("$wall\n potential=logfermi"), "$wall"),
    ],
)
def test_other_constraints_are_refused_by_name_until_released(content, named):
    structure = checked(only("input", content))
    assert named in structure.rejection and "--release" in structure.rejection
    record = Record(structure, Outcome(Status.REJECTED, structure.rejection))
    (again,) = through_journal([record], "out.db")
    assert checked(again).rejection == structure.rejection
    assert held(only("input", content), release=True) == {}


TS, PATH, CROSSING = "transition_state", "reaction_path", "surface_crossing"
NWCHEM = "geometry\n O 0 0 0\n O 0 0 1.2\nend\n\n"


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (gaussian("opt freq"), StatedJob()),
        (gaussian("td=(nstates=3) ! opt=ts"), StatedJob()),
        (gaussian("opt(CalcFC, TS, noeigen)"), StatedJob(TS)),
        (gaussian("\nFOpt = TS"), StatedJob(TS)),
        (gaussian("opt=(saddle=2)"), StatedJob(TS)),
        (gaussian("irc=(calcfc,forward)"), StatedJob(PATH)),
        (gaussian("opt=conical"), StatedJob(CROSSING)),
        (gaussian() + "--Link1--\n# opt=ts geom=allcheck scrf\n\n", StatedJob(TS, "water")),
        (gaussian("opt scrf=(restart,solvent=thf)"), StatedJob(solvent="thf")),
        (gaussian("opt scrf=check"), StatedJob(solvent="scrf=check")),
        (gaussian("freq scrf=check genchk"), StatedJob()),
        (gaussian("SCRF(SMD, Solvent=1,4-Dioxane)"), StatedJob(solvent="1,4-dioxane")),
        (gaussian("scrf=solvent=thf opt"), StatedJob(solvent="thf")),
        (gaussian("scrf=(pcm,read)"), StatedJob(solvent="scrf=(pcm,read)")),
        (gaussian("opt td=(root=1)"), StatedJob(unsupported="td=(root=1)")),
        (gaussian("guess=mix"), StatedJob(unsupported="guess=mix")),
        (orca("# ! OptTS CPCM(water)"), StatedJob()),
        (orca("!optts"), StatedJob(TS)),
        (orca("! ZOOM-NEB-TS"), StatedJob(TS)),
        (geom("TS_search EF"), StatedJob(TS)),
        (orca("! IRC"), StatedJob(PATH)),
        (orca("! SurfCrossOpt"), StatedJob(CROSSING)),
        (orca() + "$new_job\n! OptTS\n* xyzfile 0 1\n", StatedJob(TS)),
        (orca("! SMD(THF)"), StatedJob(solvent="thf")),
        (orca("! ALPB(toluene)"), StatedJob(solvent="toluene")),
        (orca('%cpcm\n smd true\n SMDsolvent "DMSO"\nend'), StatedJob(solvent="dmso")),
        (orca("! CPCM\n%cpcm epsilon 4 end"), StatedJob(solvent="epsilon 4")),
        (orca("! CPCM"), StatedJob(solvent="cpcm")),
        (orca("%tddft iroot 1 end"), StatedJob(unsupported="%tddft")),
        (orca("%scf efield 0, 0, 0.01 end"), StatedJob(unsupported="efield")),
        (coord("$statpt\n itrvec 0"), StatedJob()),
        (coord("$statpt\n itrvec 1\n$cosmo\n epsilon=78.4"), StatedJob(TS, "epsilon=78.4")),
        (NWCHEM + "cosmo\nend\ntask dft\xa0saddle\n", StatedJob(TS, "cosmo")),
    ],
)
def test_the_job_that_an_input_states(content, wanted):
    name = "in.nwi" if content.startswith(NWCHEM) else "input"
    assert StatedJob.from_keys(only(name, content).info) == wanted


def test_turbomoles_control_states_the_job_of_its_coord():
    shells = "$alpha shells\n a 1-7 ( 1 )\n e 1 ( 1 )\n$beta shells\n a 1-8 ( 1 )\n"
    Path("control").write_text(f"$coord file=coord\n$charge from ridft\n 1.000\n{shells}$cosmo\n")
    ion = only("coord", coord(""))
    assert (ion.charge, ion.spin, ion.info["stated_solvent"]) == (1, 2, "$cosmo")
    assert only("other.coord", coord("")).info == {}


NWCHEM_LOG = """ Northwest Computational Chemistry Package (NWChem)
 Geometry "geometry" -> ""
 -------------------------

 Output coordinates in angstroms

  No.  Tag  Charge  X    Y    Z
 ----  ---  ------  ---  ---  ---
    1  O    8.0     0.0  0.0  0.10
    2  H    1.0     0.0  0.0  -0.86

 NWChem DFT Module
 Charge : -1
 Spin multiplicity: 1
"""


@pytest.mark.parametrize("line", ["{}", "{}  ", "\x1b[1;32m{}\x1b[0m"])
def test_an_nwchem_log_may_be_copied_from_a_terminal(line):
    ion = only("a.nwo", "\n".join(map(line.format, NWCHEM_LOG.splitlines())))
    assert (ion.numbers.tolist(), ion.charge, ion.spin) == ([8, 1], -1, 1)
    assert ion.positions[:, 2].tolist() == [0.1, -0.86]


def test_what_ase_passes_over_in_other_programs_inputs():
    structure = only("in.nwi", NWCHEM + "constraints\n fix atom 1\nend\n")
    assert "fix atom 1" in checked(structure).rejection
    with pytest.raises(InputError, match=r"the 1st structure .*coordinates are in au"):
        only("in.nwi", NWCHEM.replace("geometry", "geometry units au"))


@pytest.mark.parametrize(
    "content",
    [
        gaussian("", XYZ.replace("H 0", "H(Iso=2) 0").replace("O 1", "O(Fragment=1, Iso=18) 1")),
        gaussian("", XYZ.replace("H 0", "D 0").replace("O 1", "O(iso=17.99916) 1")),
        gaussian("freq=readisotopes", after="298.15 1.0\n2\n16\n18\n1"),
        orca(atoms=XYZ.replace("1.0 0.0\n", "1.0 0.0 M = 2.0141\n").replace("0\nH", "0 M 18\nH")),
        coord("$isosub\n1 2.0141\n3 17.99916"),
        cjson({"isotopes": [2, 0, 18, 0]}),
    ],
)
def test_isotopes_give_the_masses(content):
    masses = only("input", content).masses
    np.testing.assert_allclose(masses[[0, 2]], [2.0141, 17.9992], atol=1e-4)
    np.testing.assert_allclose(masses[[1, 3]], [16, 1.008], atol=0.01)


def test_each_further_geometry_is_a_structure_with_its_own_state():
    longer = XYZ.replace("1.5", "1.6")
    Path("b.xyz").write_text(f"4\n\n{longer}")
    first, second = gaussian(after="B 2 3 F"), gaussian("", longer, state="1 2")
    contents = [
        f"{first}--Link1--\n# freq geom=check\n\ntitle\n\n0 1\n\n--link1--\n{second}",
        gaussian("opt=(qst2,modred)", after=f"B 2 3 F\n\nproduct\n\n1 2\n{longer}"),
        geom("constraints {B 1 2 C} end")
        + "$new_job\n* xyzfile 0 1\n$new_job\n%geom constraints end end\n*xyzfile 1 2 b.xyz\n",
    ]
    for content in contents:
        found = [
            (s.index, s.charge, s.spin, s.positions[2, 0], held(s)) for s in read_as("a", content)
        ]
        assert found == [(0, 0, 1, 1.5, {(2, 3): 1.5}), (1, 1, 2, 1.6, {})]


def test_the_file_of_coordinates_belongs_to_the_input():
    Path("in.inp").write_text("! HF\n* xyzfile 0 1 atoms.xyz\n")
    with pytest.raises(InputError, match=r"in\.inp:2: the coordinates are in atoms\.xyz"):
        list(Input(Path("in.inp")))
    Path("atoms.xyz").write_text(f"4\n\n{XYZ}")
    source = Input(Path("in.inp"))
    assert is_peroxide(*source)
    Path("atoms.xyz").write_text(f"4\nedited\n{XYZ}")
    assert Input(Path("in.inp")).digest != source.digest
    with pytest.raises(InputError, match=r"atoms\.xyz: the file changed"):
        list(source)


@pytest.mark.parametrize(
    "content",
    [
        gaussian("", XYZ + "Bq 3.0 0.0 0.0\n"),
        gaussian("", XYZ + "O-Bq 3.0 0.0 0.0\n"),
        orca(atoms=XYZ + "O : 3 0 0\n"),
        orca(atoms=XYZ + "Q 0.5 3 0 0\n"),
    ],
)
def test_a_ghost_atom_is_rejected(content):
    assert "atom 5 is a ghost atom or a point charge" in only("input", content).rejection


def test_cells():
    vectors = "4.0 0.0 0.0\n1.0 5.0 0.0\n"
    slabs = [
        gaussian("", XYZ + "".join(f"Tv {line}\n" for line in vectors.splitlines())),
        coord("$periodic 2\n$lattice angs\n4 0\n1 5"),
        coord(f"$periodic 2\n$cell angs\n4 {26**0.5} {np.degrees(np.arctan(5))}"),
    ]
    for slab in (only("input", content) for content in slabs):
        assert slab.pbc.tolist() == [True, True, False] and is_peroxide(slab)
        np.testing.assert_allclose(slab.cell, [[4, 0, 0], [1, 5, 0], [0, 0, 0]], atol=1e-9)
    salt = only("coord", "$coord frac\n0 0 0 cs\n.5 .5 .5 cl\n$periodic 3\n$cell\n8 8 8 90 90 90\n")
    np.testing.assert_allclose(salt.positions[1], 4 * Bohr)


def test_chemical_json_states_its_charge_in_two_ways():
    assert only("a.json", cjson({"formalCharges": [0, -1, 0, 0]})).charge == -1
    stated = only("a.json", cjson(properties={"totalCharge": 1, "totalSpinMultiplicity": 2}))
    assert (stated.charge, stated.spin) == (1, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.gjf", gaussian("", ZMATRIX, "oh 1.0"), ":9: the variable oo has no value"),
        ("a.gjf", gaussian(after="B 1 9 F"), ":12: a constraint names an atom beyond the 4"),
        ("a.gjf", gaussian(atoms=XYZ.replace("1.5", "1,5")), ":9: "),
        ("a.gjf", gaussian(atoms="@atoms.xyz\n"), ":7: the atoms are in atoms.xyz"),
        ("a.gjf", "# opt geom=allcheck\n\n", ":1: the geometry is in a checkpoint"),
        ("a.inp", orca().removesuffix("*\n"), ":4: these coordinates have no end"),
        ("a.inp", orca(atoms=XYZ.replace("1.5", "1,5")), ":7: '1,5' is not a number"),
        ("a.coord", coord("$periodic 3"), ":6: `.periodic 3` needs a .lattice"),
        ("a.coord", coord("$periodic 3\n$cell\n9 9 9 10 10 170"), "no cell has these"),
        ("a.cjson", cjson({"frozen": [1, 0]}), "cannot be read as Chemical JSON"),
    ],
)
def test_damage_is_named(name, content, message):
    with pytest.raises(InputError, match=message):
        read_as(name, content)


@pytest.mark.parametrize(
    ("name", "message"),
    [("water.mae", "Maestro's format.*structconvert"), ("component.cif", "wwPDB.*as SDF")],
)
def test_a_format_that_is_not_read_is_named_with_a_way_to_convert_it(name, message):
    for saved_as in (name, "unnamed"):
        with pytest.raises(InputError, match=message):
            read_as(saved_as, (FAULTS / name).read_text())
