"""The flags for a structure that is no longer the molecule it was."""

import re
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.collections import s22
from chemistry import embedded, structure_of, twisted
from rdkit import Chem
from round_trips import through_journal

from autobatch.chem.checks.changes import flag_changes
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import MOLBLOCK
from autobatch.io.atoms import from_atoms


def relaxed(structure, end, cell=None):
    return Record(structure, Outcome(Status.CONVERGED, positions=np.array(end), cell=cell))


def changes(structure, end, cell=None):
    record = relaxed(structure, end, cell)
    flag_changes([record])
    return record.flags, record.outcome.keys.get("relax_changes")


def between(start, end):
    return changes(structure_of(start), structure_of(end).positions)


def mirrored(smiles):
    structure = structure_of(smiles)
    return changes(structure, -structure.positions)


def proton_moved():
    """Ammonia takes the proton of hydrogen chloride."""
    atoms = molecule("NH3") + Atoms("HCl", [(0, 0, 1.9), (0, 0, 3.2)])
    end = atoms.positions.copy()
    end[4, 2] = 1.2
    return from_atoms(0, atoms), end


def test_a_moved_proton_is_named():
    assert changes(*proton_moved()) == (("bonds_changed",), "broke H5-Cl6; formed N1-H5")


def test_a_molecule_that_falls_apart_has_both_flags():
    start = from_atoms(0, Atoms("Cl2", [(0, 0, 0), (0, 0, 2.0)]))
    flags, text = changes(start, [(0, 0, 0), (0, 0, 7.0)])
    assert (flags, text) == (("bonds_changed", "separated"), "broke Cl1-Cl2; separated Cl1...Cl2")


@pytest.mark.parametrize(("was", "now", "flagged"), [(2.6, 1.5, True), (2.0, 1.5, False)])
def test_a_new_bond_counts_but_not_one_that_began_too_long(was, now, flagged):
    start = from_atoms(0, Atoms("C2", [(0, 0, 0), (0, 0, was)]))
    assert changes(start, [(0, 0, 0), (0, 0, now)])[1] == ("formed C1-C2" if flagged else None)


def test_a_clash_of_hydrogens_was_no_bond():
    atoms = Atoms("FHHF", [(0, 0, z) for z in (0, 0.93, 1.73, 2.66)])
    assert changes(from_atoms(0, atoms), [(0, 0, z) for z in (0, 0.93, 3.0, 3.93)]) == ((), None)


@pytest.mark.parametrize(
    ("was", "now", "flagged"), [(0, 4, True), (0, 0.8, False), (5, 5.3, False)]
)
def test_a_complex_has_separated_when_it_drifted_out_of_touch(was, now, flagged):
    dimer = s22["Water_dimer"]
    away = np.repeat([[0, 0, 0], [1, 0, 0]], 3, axis=0)
    end = dimer.positions + now * away
    dimer.positions += was * away
    found = changes(from_atoms(0, dimer), end)
    assert found == ((("separated",), "separated H3...O4") if flagged else ((), None))


@pytest.mark.parametrize(
    ("smiles", "text"),
    [
        ("C[C@H](N)C(=O)O", "inverted C2"),
        ("C[C@@H](O)[C@H](N)C(C)C", "inverted C2, C4"),
        ("C[S@](=O)CC", "inverted S2"),
        ("C[P@](CC)c1ccccc1", "inverted P2"),
        ("C[C@H](O)[CH2]", "inverted C2"),
        ("CN(CC)CCC", None),
        ("CC(C)O", None),
        ("C[C@H](O)[C@H](O)C", None),  # meso
        ("COP(=O)([O-])OCC", None),
        ("C[C@H]1CC[C@@H](C)CC1", None),
    ],
)
def test_a_mirror_image_is_flagged_if_it_is_another_stereoisomer(smiles, text):
    assert mirrored(smiles) == (("stereo_changed",) if text else (), text)


@pytest.mark.parametrize(
    ("smiles", "atoms", "text"),
    [
        ("C/C=C/C", (0, 1, 2, 3), "inverted C2=C3"),
        ("C/C=N/O", (0, 1, 2, 3), "inverted C2=N3"),
        ("C/N=N/C", (0, 1, 2, 3), "inverted N2=N3"),
        ("C/C=C/C(=O)[O-]", (0, 1, 2, 3), "inverted C2=C3"),
        ("CC=C(C)C", (0, 1, 2, 3), None),
        ("CC(=O)NC", (0, 1, 3, 4), None),
        ("C=CC=C", (0, 1, 2, 3), None),
        ("CNC(C)=[NH2+]", (0, 1, 2, 3), None),
    ],
)
def test_a_half_turn_is_flagged_about_a_stereogenic_double_bond_only(smiles, atoms, text):
    start = embedded(smiles)
    assert between(twisted(start, atoms, 180), twisted(start, atoms, 0))[1] == text


def test_a_centre_that_began_flat_has_not_inverted():
    end = structure_of("F[C@H](Cl)Br")
    start = structure_of("F[C@H](Cl)Br")
    start.positions = np.array([(1.4, 0, 0), (0, 0, 0), (0, 1.8, 0), (-1.9, 0, 0), (0, -1.1, 0.01)])
    assert changes(start, end.positions) == changes(start, -end.positions) == ((), None)


def test_other_conformers_of_one_molecule_raise_nothing():
    for smiles in ("C[C@H](N)C(=O)N[C@@H](CO)C(=O)NC", "CN(C)CC/C=C/c1ccsc1C(=O)OC", "C1C2CC1C2"):
        for seed in (2, 3, 4):
            assert between(embedded(smiles), embedded(smiles, seed)) == ((), None)


def test_a_crystal_may_change_its_cell_and_wrap_its_atoms():
    for crystal in (bulk("Si"), bulk("Fe", cubic=True), bulk("NaCl", "rocksalt", 5.6).repeat(2)):
        end = crystal.positions * 1.06
        end[0] += crystal.cell[0] * 1.06
        assert changes(from_atoms(0, crystal), end, crystal.cell.array * 1.06) == ((), None)


def test_a_covalent_network_has_no_stereoisomers():
    diamond = bulk("C").repeat(5)
    diamond.rattle(0.05)
    assert changes(from_atoms(0, diamond), -diamond.positions) == ((), None)


def test_bonds_and_centres_are_followed_across_the_cell():
    structure, end = proton_moved()
    structure.cell, structure.pbc[:] = 8 * np.eye(3), True
    assert changes(structure, (end - 1.5) % 8)[1] == "broke H5-Cl6; formed N1-H5"
    chiral = structure_of("F[C@H](Cl)Br", cell=8 * np.eye(3), pbc=np.ones(3, dtype=bool))
    assert changes(chiral, chiral.positions % 8) == ((), None)
    assert changes(chiral, -chiral.positions % 8)[1] == "inverted C2"


def test_a_molecule_that_leaves_a_slab_has_separated():
    slab = fcc111("Pt", (2, 2, 2))
    add_adsorbate(slab, "Ar", 3.3)
    end = slab.positions.copy()
    end[-1, 2] += 4
    assert changes(from_atoms(0, slab), end)[0] == ("separated",)


def test_a_long_list_of_changes_is_cut():
    cluster = Atoms("H600", [(4 * (i // 2), 0, 0.74 * (i % 2)) for i in range(600)])
    text = changes(from_atoms(0, cluster), cluster.positions * [1, 1, 3])[1]
    assert text.startswith("broke H1-H2, H3-H4") and text.endswith("H23-H24 and 288 more")


def test_each_of_a_mixed_batch_gets_its_own_flags():
    alanine, atom = structure_of("C[C@H](N)C(=O)O"), from_atoms(0, Atoms("Ar"))
    kinds = [
        (lambda: relaxed(alanine, alanine.positions + 0.1), ()),
        (lambda: relaxed(alanine, -alanine.positions), ("stereo_changed",)),
        (lambda: relaxed(*proton_moved()), ("bonds_changed",)),
        (lambda: relaxed(atom, atom.positions + 1), ()),
        (lambda: relaxed(alanine, alanine.positions * np.nan), ()),
        (lambda: Record(alanine, Outcome(Status.REJECTED)), ()),
    ] * 60
    records = [make() for make, _ in kinds]
    flag_changes(records)
    assert [record.flags for record in records] == [flags for _, flags in kinds]


def test_a_run_flags_the_proton_that_it_moves(relax):
    """In the gas phase, glycine's zwitterion is no minimum."""
    zwitterion = structure_of(twisted(embedded("[NH3+]CC(=O)[O-]"), (0, 1, 2, 3), 0))
    Atoms(zwitterion.numbers, zwitterion.positions).write("glycine.xyz")
    done = relax("run", "glycine.xyz", "--model", "gfn2-xtb", "--summary", "s.csv")
    assert done.returncode == 0 and "1 bonds_changed" in done.stderr
    assert re.search(r'"bonds_changed","broke N1-(H\d); formed O\d-\1"', Path("s.csv").read_text())
    assert relax("rank", "glycine.relaxed.xyz", "--keep", "bonds_changed").returncode == 0
    assert 'relax_smiles="NCC(=O)O"' in Path("ranked.xyz").read_text()


def ending(smiles, move, table=True):
    """The status and reason of a result whose positions `move` has changed."""
    block = {MOLBLOCK: Chem.MolToMolBlock(embedded(smiles))}
    structure = structure_of(smiles, data=block if table else {})
    record = relaxed(structure, move(structure.positions.copy()))
    flag_changes([record])
    return record.outcome.status, record.outcome.reason


def pulled(atom, anchor, distance):
    def move(positions):
        bond = positions[atom] - positions[anchor]
        positions[atom] = positions[anchor] + distance * bond / np.linalg.norm(bond)
        return positions

    return move


def test_a_result_that_is_not_the_stated_molecule_has_failed():
    for smiles, move, cause in [
        ("CCl", pulled(1, 0, 3.2), "no longer the molecule that its input states (broke C1-Cl2)"),
        ("C[C@H](O)F", np.negative, "no longer the molecule that its input states (inverted C2)"),
    ]:
        status, reason = ending(smiles, move)
        assert status is Status.FAILED and cause in reason
        assert ending(smiles, move, table=False) == (Status.CONVERGED, None)
    assert ending("OC=O", pulled(3, 0, 1.7)) == (Status.CONVERGED, None)


def test_a_result_that_fell_apart_has_failed():
    status, reason = ending("CCl", pulled(1, 0, 6.0), table=False)
    assert status is Status.FAILED and reason.startswith("it fell apart (broke C1-Cl2; separated")


@pytest.mark.parametrize("name", ["out.xyz", "out.sdf"])
def test_such_a_failure_lasts_when_the_output_is_fed_back(name):
    structure = structure_of("CCl")
    record = relaxed(structure, pulled(1, 0, 6.0)(structure.positions.copy()))
    record.outcome.energy, record.outcome.forces = -1.0, np.zeros((5, 3))
    flag_changes([record])
    (again,) = through_journal([record], name)
    assert again.rejection.startswith("it fell apart")
