"""Bohr is converted where that is certain and otherwise refused, and ångström is left alone."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.collections import dcdft, g2, s22
from ase.units import Bohr
from round_trips import checked as checked_structure
from samples import ROOT

from autobatch.core.settings import Settings
from autobatch.io.atoms import from_atoms
from autobatch.studies.scan.options import ScanOptions
from autobatch.studies.scan.study import scans_of

IN_BOHR = ROOT / "tests" / "fixtures" / "faults" / "aspirin_in_bohr.xyz"


def checked(atoms, **options):
    options |= {"model": None, "calculator": "samples:emt"}
    return checked_structure(from_atoms(0, atoms), **options)


def scaled(atoms, factor=1 / Bohr, **info):
    cell = atoms.cell * factor
    return Atoms(atoms.numbers, atoms.positions * factor, cell=cell, pbc=atoms.pbc, info=info)


def test_a_molecule_in_bohr_is_converted_and_a_diatomic_refused():
    for atoms in [atoms for atoms in (*g2, *s22) if len(atoms) > 1]:
        as_given, found = checked(atoms), checked(scaled(atoms))
        assert (as_given.rejection, as_given.flags) == (None, ())
        if len(atoms) == 2:
            assert "length_unit=bohr" in found.rejection
        else:
            assert (found.rejection, found.flags) == (None, ("converted_units",))
            np.testing.assert_allclose(found.positions, atoms.positions, atol=1e-12)


def test_long_bonds_in_angstrom_are_left_alone():
    salts = [
        bulk("AgF", "rocksalt", 4.94),
        bulk("TlCl", "cesiumchloride", 3.84),
        bulk("PbF2", "fluorite", 5.94),
    ]
    clusters = [Atoms(salt.numbers, salt.positions) for salt in (each * 2 for each in salts)]
    argon, expanded = Atoms("Ar2", [(0, 0, 0), (0, 0, 3.8)]), scaled(bulk("Si"), 1.3)
    for atoms in (*salts, *clusters, *dcdft, argon, expanded):
        found = checked(atoms)
        assert (found.rejection, found.flags) == (None, ()), atoms


@pytest.mark.parametrize(
    "atoms",
    [scaled(molecule("C2H6"), 100), scaled(molecule("C6H6"), 3), scaled(bulk("Si"))],
    ids=["picometres", "no unit", "crystal"],
)
def test_an_uncertain_unit_is_refused_unless_nothing_moves(atoms):
    assert "may be in bohr or another unit" in checked(atoms).rejection
    as_it_is = checked(atoms, single_point=True)
    assert as_it_is.flags == ("looks_like_bohr",)
    assert np.array_equal(as_it_is.positions, atoms.positions)


def test_a_key_settles_the_unit():
    silicon = checked(scaled(bulk("Si"), length_unit="Bohr"))
    np.testing.assert_allclose(silicon.cell, bulk("Si").cell)
    assert (silicon.rejection, silicon.info["length_unit"]) == (None, "angstrom")
    stretched = checked(Atoms("H2", [(0, 0, 0), (0, 0, 1.4)], info={"length_unit": "angstrom"}))
    assert (stretched.rejection, stretched.flags, stretched.positions[1, 2]) == (None, (), 1.4)


def test_aspirin_in_bohr_relaxes_as_aspirin(relax):
    ase.io.write("in.xyz", [ase.io.read(IN_BOHR), scaled(ase.io.read(IN_BOHR), Bohr)])
    assert relax("run", "in.xyz", "--model", "gfn2-xtb").returncode == 0
    converted, plain = ase.io.read("in.relaxed.xyz", ":")
    assert converted.get_potential_energy() == pytest.approx(plain.get_potential_energy(), abs=1e-4)
    assert converted.info["relax_flags"] == "converted_units"


def test_a_scan_starts_from_the_converted_geometry():
    ethane = molecule("C2H6")
    options = ScanOptions(along=((3, 1, 2, 6),))
    (scan,) = scans_of(from_atoms(0, scaled(ethane)), options, Settings())
    for start in (start.structure for start in next(scan.rounds())):
        length = np.linalg.norm(start.positions[0] - start.positions[1])
        assert length == pytest.approx(ethane.get_distance(0, 1), abs=0.01)
