"""Wrong chemistry is stopped before a model sees it."""

import json
import re
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.cluster import Icosahedron
from ase.neighborlist import neighbor_list
from ase.spacegroup import crystal
from ase.units import Bohr
from chemistry import structure_of
from rdkit import Chem
from samples import ROOT, SMALL_ORB, copper, structures

import autobatch
from autobatch.chem.checks import inputs as checks
from autobatch.core.settings import Settings
from autobatch.io.inputs import Input
from autobatch.potentials.models import choose_model
from autobatch.workflows.job.findings import Findings

FAULTS = ROOT / "tests" / "fixtures" / "faults"


def checked(atoms, **options):
    settings = Settings.of(options)
    return next(checks.checked(structures([atoms]), choose_model(settings), settings))


def methylammonium(**info):
    """As an ion it is sound, and as a neutral molecule it has 19 electrons."""
    atoms = molecule("C2H6")
    atoms.numbers[0], atoms.info = 7, info
    return atoms


@pytest.mark.parametrize("model", ["gfn2-xtb", "orbmol-v2"])
def test_an_odd_electron_must_be_meant(model):
    unstated = checked(methylammonium(), model=model)
    assert "odd number of electrons, 19" in unstated.rejection
    assert (unstated.charge, unstated.spin) == (None, None)
    meant = [
        checked(methylammonium(charge=1), model=model),
        checked(methylammonium(spin=2), model=model),
        checked(methylammonium(), model=model, charge=1),
        checked(methylammonium(), model=model, charge=0),
    ]
    assert [(s.rejection, s.charge, s.spin) for s in meant] == [(None, 1, 1), (None, 0, 2)] * 2


def test_an_odd_electron_may_be_a_lost_charge_on_a_blind_model_too():
    assert "odd number of electrons" in checked(methylammonium()).rejection
    assert checked(methylammonium(), ignore_charge=True).flags == ("charge_ignored",)
    assert checked(methylammonium(), calculator="samples:emt").rejection is None
    assert checked(Atoms("Cu")).rejection is checked(Icosahedron("Cu", 2)).rejection is None


@pytest.mark.parametrize("model", ["orb-v3", "orb-v3-direct-20-mpa", "7net-0"])
def test_a_blind_model_rejects_the_states_that_it_cannot_see(model):
    def stated(name, **info):
        return Atoms(molecule(name).numbers, molecule(name).positions, info=info)

    charged_cell = copper()
    charged_cell.info["charge"] = 1
    for atoms, options, state in [
        (ase.io.read(FAULTS / "acetate.xyz"), {}, "charge -1"),
        (methylammonium(), {"charge": 1}, "charge +1"),
        (stated("H2CO", spin=3), {}, "multiplicity 3"),
        (stated("H2CO"), {"spin": 3}, "multiplicity 3"),
        (molecule("O2"), {}, "multiplicity 3"),
        (stated("O2", spin=1), {}, "multiplicity 1"),
        (charged_cell, {}, "charge +1"),
    ]:
        assert checked(atoms, model=model, **options).rejection.startswith(f"it has {state}, and")
        ignored = checked(atoms, model=model, ignore_charge=True, **options)
        assert (ignored.rejection, ignored.flags) == (None, ("charge_ignored",))
    for atoms in (stated("CH3", spin=2), stated("O2"), stated("H2O", charge=0, spin=1)):
        neutral = checked(atoms, model=model)
        assert (neutral.rejection, neutral.flags) == (None, ())


def test_a_ground_state_that_was_filled_in_can_be_fed_back(relax):
    Path("in.xyz").write_text("2\n\nO 0 0 0\nO 0 0 1.21\n")
    options = "--weights", SMALL_ORB, "--no-d3", "--single-point"
    assert relax("run", "in.xyz", "-o", "once.xyz", *options).returncode == 0
    assert relax("run", "once.xyz", "-o", "twice.xyz", *options).returncode == 0
    assert ase.io.read("twice.xyz").info["spin"] == 3


def test_a_molecular_model_takes_a_cell_only_of_molecules():
    boxed = molecule("H2O", vacuum=4)
    assert checked(copper()).flags == checked(boxed, model="orbmol-v2").flags == ()
    for solid in (copper(), bulk("Si"), bulk("NaCl", "rocksalt", 5.64), bulk("Na", cubic=True) * 2):
        assert "extended solid" in checked(solid, model="orbmol-v2", charge=0).rejection
    sites = [(0, 0, 0), np.full(3, 0.1185)]
    dry_ice = crystal("CO", sites, spacegroup=205, cellpar=[5.62] * 3 + [90] * 3)
    assert "one k-point" in checked(dry_ice, model="gfn2-xtb").rejection
    boxed.pbc = True
    for atoms, model in (dry_ice, "orbmol-v2"), (dry_ice * 2, "gfn2-xtb"), (boxed, "gfn2-xtb"):
        assert checked(atoms, model=model).flags == ("periodic_on_molecular_model",)


@pytest.mark.parametrize("repeat", [1, 8])
@pytest.mark.parametrize("periodic", [True, False])
def test_the_limit_on_neighbours(periodic, repeat):
    for spacing, refused in ((1.3, False), (0.8, periodic or repeat > 1)):
        atoms = bulk("H", "sc", a=spacing).repeat(repeat)
        atoms.pbc = periodic
        assert ("neighbours within 6 Å" in str(checked(atoms).rejection)) == refused


def test_the_limit_on_neighbours_lies_between_those_spacings_and_spares_a_slab():
    assert len(neighbor_list("i", bulk("H", "sc", a=0.8), 6.0)) > 1000
    assert len(neighbor_list("i", bulk("H", "sc", a=1.3), 6.0)) < 1000
    assert checked(fcc111("Cu", (1, 1, 4))).rejection is None


def test_a_heap_of_atoms_in_one_place_is_refused_without_a_search():
    assert "neighbours" in checked(Atoms(numbers=np.ones(200_000, int))).rejection


def test_a_charge_option_that_the_input_overrules_is_mentioned():
    images = [methylammonium(charge=1), methylammonium(charge=-1), methylammonium()]
    with pytest.warns(UserWarning, match=r"--charge does not apply to 1 structure \(the 2nd\)"):
        list(autobatch.relax(images, calculator="samples:emt", charge=1, max_steps=0))


def test_each_matter_is_told_once_before_the_model_loads(relax):
    in_bohr = molecule("H2O")
    in_bohr.positions /= Bohr
    ase.io.write("in.xyz", [methylammonium()] * 5 + [in_bohr, Atoms("H2"), molecule("H2")])
    with Path("in.xyz").open("a") as file:
        file.write("1\n\n[bold]x 0 0 0\n")
    done = relax("run", "in.xyz", "--model", "gfn2-xtb", "--max-steps", 0, "--report", "r.json")
    before, _ = done.stderr.split("Loading gfn2-xtb")
    warnings = [line for line in before.splitlines() if line.startswith("warning: ")]
    assert (done.returncode, len(warnings)) == (3, 4)
    assert "5 structures (the 1st; the 2nd; the 3rd; ...) rejected" in warnings[0]
    assert "line 66 of its input is damaged ('[bold]x' is not an element)" in warnings[2]
    assert "Flagged: 1 converted_units" in done.stderr
    assert json.loads(Path("r.json").read_text())["flags"] == {"converted_units": 1}
    statuses = Counter(atoms.info["relax_status"] for atoms in ase.io.iread("in.relaxed.xyz"))
    assert (statuses["rejected"], statuses.total()) == (7, 9)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_a_no_break_space_does_not_hide_a_charge_and_multiplicity(encoding, tmp_path):
    path = tmp_path / "hydroxide.xyz"
    path.write_bytes("2\n-1\xa01\nO 0 0 0\nH 0 0 0.96\n".encode(encoding))
    settings = Settings()
    (structure,) = checks.checked(Input(path), choose_model(settings), settings)
    rejection = structure.rejection
    assert r"its comment '-1\xa01' may or may not be" in rejection
    assert "write charge=-1 spin=1" in rejection


def test_d3_beyond_radon_is_refused():
    thorium, lead = bulk("Th"), bulk("Pb")
    assert re.match("D3 does not cover Th.*--no-d3", checked(thorium).rejection)
    assert checked(thorium, d3=False).rejection is checked(lead).rejection is None


def test_gfn2_refuses_a_lanthanide_that_is_not_trivalent():
    corners = 2.1 * np.array([(0, 0, 0), (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) / 3**0.5
    for formula, spin in ("EuF2", 8), ("YbF2", 1), ("CeF4", 1):
        atoms = Atoms(formula, corners[: 1 + int(formula[-1])], info={"spin": spin})
        assert "only trivalent" in checked(atoms, model="gfn2-xtb").rejection
        assert checked(atoms, model="orbmol-v2").rejection is None


@pytest.mark.parametrize(
    ("metal", "ligand", "valence"),
    [
        *(("Yb", ligand, 2) for ligand in ("[I-]", "CC(=O)[O-]", "[cH-]1cccc1")),
        *(("Ce", ligand, 4) for ligand in ("[F-]", "[O-][N+](=O)[O-]", "[cH-]1cccc1")),
        ("Eu", "[Cl-]", 2),
        ("Eu", "[CH-]1C=C[CH-]C=CC=C1", 2),
        ("Sm", "C[Si](C)(C)[N-][Si](C)(C)C", 2),
        ("Tm", "CC(C)(C)[O-]", 2),
        ("Yb", "[O-]S(=O)(=O)C(F)(F)F", 2),
    ],
)
def test_gfn2_refuses_two_such_ions_although_their_electrons_pair(metal, ligand, valence):
    def salt(count, spin=1):
        atoms, anion = Atoms(metal * 2, [(0, 0, 0), (0, 4, 0)]), structure_of(ligand)
        for place in range(1, 2 * count // -anion.charge + 1):
            atoms += Atoms(anion.numbers, anion.positions + np.array([12 * place, 0, 0]))
        atoms.info.update(charge=0, spin=spin, length_unit="angstrom", hydrogens="complete")
        return checked(atoms, model="gfn2-xtb")

    assert "only trivalent" in salt(valence).rejection
    assert salt(3).rejection is None
    assert (
        salt(valence, spin={"Ce": 3, "Sm": 11, "Eu": 13, "Tm": 5, "Yb": 3}[metal]).rejection is None
    )


def test_a_part_of_an_inorganic_cell_is_no_molecule():
    atoms = "@<TRIPOS>ATOM\n1 Na 0 0 0 Na\n2 Cl 2.82 0 0 Cl\n"
    cell = "@<TRIPOS>CRYSIN\n5.64 5.64 5.64 90 90 90 225 1\n"
    Path("salt.mol2").write_text(f"@<TRIPOS>MOLECULE\nsalt\n2\nSMALL\n{atoms}{cell}")
    (salt,) = Input(Path("salt.mol2"))
    assert "only a part of an inorganic crystal" in salt.rejection


def test_gfn2_counts_the_electrons_outside_the_f_shell():
    corners = [(0, 0, 0), (2.5, 0, 0), (-1.25, 2.2, 0), (-1.25, -2.2, 0), (0, 0, 2.6)]
    chloride, anion = Atoms("GdCl3", corners[:4]), Atoms("GdCl4", corners)
    assert checked(chloride, model="gfn2-xtb").rejection is None
    assert "odd number of electrons" in checked(chloride, model="orbmol-v2").rejection
    assert "125 outside its f shells" in checked(anion, model="gfn2-xtb").rejection
    assert "cannot have multiplicity 7" in checked(chloride, model="gfn2-xtb", spin=7).rejection


def test_a_search_counts_at_its_start_what_a_blind_model_will_reject(relax):
    Path("in.smi").write_text("CC(=O)[O-]\nC[NH3+]\nO=O\n")
    done = relax("search", "in.smi", "--weights", SMALL_ORB, "--no-d3")
    named = "CC(=O)[O-], the 1st; C[NH3+], the 2nd; O=O, the 3rd"
    assert f"3 structures ({named}) rejected" in done.stderr.split("Loading")[0]
    assert done.returncode == 3 and "0 converged, 3 rejected" in done.stderr


def test_a_drawing_is_counted_with_its_hydrogens():
    """Without them, the methyl radical would be a carbon atom, which is a triplet."""
    blocks = (Chem.MolToMolBlock(Chem.MolFromSmiles(s)) for s in ("[CH3]", "O", "CC[O-]"))
    Path("in.sdf").write_text("$$$$\n".join(blocks))
    findings = Findings(choose_model(Settings()), Settings())
    *_, notice = findings.foresee((Path("in.sdf"), each) for each in Input(Path("in.sdf")))
    assert notice.text.startswith("1 structure (CC[O-], the 3rd) rejected; it has charge -1")
