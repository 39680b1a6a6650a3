"""Wrong chemistry is stopped, or flagged, before a model sees it."""

import json
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.collections import g2, s22
from ase.neighborlist import neighbor_list
from ase.units import Bohr
from samples import copper, structures

import autobatch
from autobatch.chem import checks
from autobatch.core.settings import Settings
from autobatch.io.inputs import Input
from autobatch.potentials.models import choose_model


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


def test_a_model_that_does_not_need_the_state_goes_on():
    assert checked(methylammonium()).flags == ("charge_ignored",)
    assert checked(methylammonium(), calculator="samples:emt").rejection is None


def test_bohr_is_flagged_and_angstrom_never():
    missed = []
    for atoms in [a for a in (*g2, *s22, Atoms("Ar2", [[0, 0, 0], [0, 0, 3.8]])) if len(a) > 1]:
        assert "looks_like_bohr" not in checked(atoms).flags
        atoms.positions /= Bohr
        missed += [] if "looks_like_bohr" in checked(atoms).flags else [str(atoms.symbols)]
    assert missed == ["Ar2"]


def test_a_crystal_on_a_molecular_model_is_flagged_but_a_mere_cell_is_not():
    boxed = molecule("H2O", vacuum=4)
    assert checked(copper(), model="orbmol-v2").flags == ("periodic_on_molecular_model",)
    assert checked(copper()).flags == checked(boxed, model="orbmol-v2").flags == ()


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
    with pytest.warns(UserWarning, match=r"--charge does not apply to 1 structure \(index 1\)"):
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
    assert "5 structures (index 0; index 1; index 2; ...) rejected" in warnings[0]
    assert "line 66 of its input is damaged ('[bold]x' is not an element)" in warnings[2]
    assert "Flagged: 1 looks_like_bohr" in done.stderr
    assert json.loads(Path("r.json").read_text())["flags"] == {"looks_like_bohr": 1}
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


def test_d3_beyond_radon_is_flagged():
    thorium, lead = bulk("Th"), bulk("Pb")
    assert checked(thorium).flags == ("d3_beyond_radon",)
    assert checked(thorium, d3=False).flags == checked(lead).flags == ()


def test_gfn2_counts_the_electrons_outside_the_f_shell():
    corners = [(0, 0, 0), (2.5, 0, 0), (-1.25, 2.2, 0), (-1.25, -2.2, 0), (0, 0, 2.6)]
    chloride, anion = Atoms("GdCl3", corners[:4]), Atoms("GdCl4", corners)
    assert checked(chloride, model="gfn2-xtb").rejection is None
    assert "odd number of electrons" in checked(chloride, model="orbmol-v2").rejection
    assert "125 outside its f shells" in checked(anion, model="gfn2-xtb").rejection
    assert "cannot have multiplicity 7" in checked(chloride, model="gfn2-xtb", spin=7).rejection
