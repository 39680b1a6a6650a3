"""`--freeze rotatable`, against RDKit's rotatable bonds and ASE's dihedrals."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from chemistry import embedded, structure_of
from rdkit import Chem
from samples import structures

from autobatch.chem.constraints.held import constrain
from autobatch.core.settings import Settings

ROTATABLE = Chem.MolFromSmarts("[!#1]~[!#1;!$(*#*)]-!@[!#1;!$(*#*)]~[!#1]")


def atoms_of(smiles, **more):
    structure = structure_of(smiles)
    return Atoms(structure.numbers, structure.positions, **more)


def held(atoms, freeze="rotatable", **options):
    (structure,) = structures([atoms])
    return constrain(structure, Settings.of({"freeze": freeze, **options})) or dict(
        structure.fixed_internals
    )


def bonds(dihedrals):
    return sorted(sorted(atoms[1:3]) for atoms in dihedrals)


@pytest.mark.parametrize(
    "smiles", ["CCOC(=O)c1ccccc1", "CC(=O)NCC=CC", "CCC#CCC1CCC1", "CCO", "c1ccccc1", "O", "[He]"]
)
def test_each_rotatable_bond_gets_one_dihedral_at_its_own_value(smiles):
    atoms = atoms_of(smiles)
    found, expected = held(atoms), embedded(smiles).GetSubstructMatches(ROTATABLE)
    assert bonds(found) == sorted(map(list, {tuple(bond) for bond in bonds(expected)}))
    for dihedral, value in found.items():
        assert np.degrees(value) % 360 == pytest.approx(atoms.get_dihedral(*dihedral))


def test_what_is_named_about_a_bond_takes_its_place_and_frozen_atoms_need_none():
    pentane = atoms_of("CCCCC")
    found = held(pentane, ["Rotatable", "9,2,3,4=90", "1,2"])
    assert set(found) == {(8, 1, 2, 3), (1, 2, 3, 4), (0, 1)}
    assert found[8, 1, 2, 3] == pytest.approx(np.pi / 2)
    assert held(pentane, freeze_element="heavy") == {}
    pentane.info["freeze"] = "rotatable"
    assert bonds(held(pentane, ())) == [[1, 2], [2, 3]]


def test_complexes_and_crystals_hold_those_of_their_molecules():
    pair = atoms_of("CCCC") + atoms_of("CCCO")
    pair.positions[14:, 2] += 6
    whole = held(pair)
    assert list(whole) == [(0, 1, 2, 3), (14, 15, 16, 17)]
    pair.cell, pair.pbc = [9, 9, 12], True
    pair.wrap()
    assert pair.get_distance(1, 2) > 3 and held(pair) == pytest.approx(whole)
    assert held(bulk("Cu")) == held(bulk("C")) == {}
    ends = [(0, 0, 0), (1.27, 0.85, 0)]
    hydrogens = [
        (x, y + out, z) for x, y, out in [(0, 0, -0.6), (1.27, 0.85, 0.6)] for z in (0.9, -0.9)
    ]
    polyethylene = Atoms("C2H4", ends + hydrogens, cell=[2.54, 9, 9], pbc=True)
    assert "give --freeze the atoms" in held(polyethylene)


def test_it_is_part_of_the_job():
    named = [Settings.of({"freeze": each}) for each in ("5;rotatable", ["ROTATABLE", [5]], "5")]
    assert named[0].identity == named[1].identity != named[2].identity


def test_a_run_keeps_them_and_so_does_a_run_on_its_output(relax):
    butane = atoms_of("CCCC")
    butane.set_dihedral(0, 1, 2, 3, 110, indices=[3, *range(9, 14)])
    ase.io.write("in.xyz", [butane, atoms_of("O")])
    Path("job.toml").write_text('model = "gfn2-xtb"\nfreeze = ["rotatable"]\n')
    assert relax("run", "in.xyz", "--config", "job.toml", "-o", "once.xyz").returncode == 0
    assert relax("run", "once.xyz", "--model", "gfn2-xtb", "-o", "twice.db").returncode == 0
    again, water = ase.io.read("twice.db", ":")
    assert again.get_dihedral(0, 1, 2, 3) == pytest.approx(110, abs=0.06)
    assert [entry[1] for c in again.constraints for entry in c.dihedrals] == [[0, 1, 2, 3]]
    assert not water.constraints
