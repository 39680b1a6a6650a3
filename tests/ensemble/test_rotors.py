"""Hindered rotors, beside measured entropies, the levels of a cosine potential, and tables."""

import io
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from chemistry import embedded, result, structure_of, twisted
from mmff import Mmff
from rdkit.Chem.rdMolTransforms import GetDihedralDeg
from scipy import constants as si
from surfaces import of_calculator, relax, structure, xtb

from autobatch.chem.graph.rotors import find_tops
from autobatch.chem.units import KCAL
from autobatch.core.results import Record, Status
from autobatch.ensemble.criteria import RankBy, RankingCriteria
from autobatch.ensemble.ranking import Ranking
from autobatch.ensemble.thermochemistry import HinderedRotor, Thermochemistry, add_free_energies

JOULES = units.J / units.mol


def atoms_of(drawn, name=None):
    made = structure_of(drawn)
    return Atoms(made.numbers, made.positions, masses=made.masses, info={"name": name or drawn})


def with_thermo(atoms, surface, **settings):
    record = Record(structure(atoms), relax(atoms, surface, frequencies=True, **settings))
    add_free_energies([record], 298.15)
    return record


def one_mode(wavenumber, temperature, keys):
    record = result(structure(molecule("N2")))
    record.outcome.keys |= keys | {"relax_frequencies": np.array([wavenumber])}
    return Thermochemistry.of(record, temperature)


@cache
def on_mmff(smiles):
    return with_thermo(atoms := atoms_of(smiles), of_calculator(atoms, Mmff()))


@pytest.mark.parametrize(
    ("smiles", "at_one_bar"), [("CC#CC", 283.2), ("Cc1ccccc1", 321.1), ("CC", 229.2), ("CO", 239.9)]
)
def test_entropies_are_the_measured_ones(smiles, at_one_bar):
    _, outcome = with_thermo(atoms := atoms_of(smiles), xtb(atoms))
    assert (outcome.status, outcome.flags) == (Status.CONVERGED, ())
    entropy = outcome.keys["relax_entropy"] / JOULES + si.R * np.log(1.01325)
    assert entropy == pytest.approx(at_one_bar, abs=2.5)


@pytest.mark.parametrize("temperature", [200, 298.15, 800])
@pytest.mark.parametrize("moment", [1.57, 45])
@pytest.mark.parametrize(("wells", "barrier"), [(3, 0), (6, 0.1), (3, -0.1), (3, 0.8), (3, 12)])
def test_a_rotor_has_the_entropy_and_free_energy_of_its_levels(wells, barrier, moment, temperature):
    m, height = np.arange(-250, 251), barrier * si.calorie * 1000 / si.N_A
    kinetic = np.diag((si.hbar * m) ** 2 / (2 * moment * si.atomic_mass * si.angstrom**2))
    potential = height / 2 * (np.eye(len(m)) - (abs(m - m[:, None]) == wells) / 2)
    levels = np.linalg.eigvalsh(kinetic + potential) / (si.k * temperature)
    states = np.exp(-levels).sum()
    mean = levels @ np.exp(-levels) / states
    harmonic = wells * np.sqrt(abs(height) / (2 * moment * si.atomic_mass * si.angstrom**2))
    rotor = {"relax_rotors": [1, 3, wells, barrier, moment], "relax_rotor_shares": [1]}
    turning = one_mode(harmonic / (200 * np.pi * si.c), temperature, rotor)
    rigid = one_mode(1e5, temperature, {})
    entropy = (turning.entropy - rigid.entropy) / units.kB
    gibbs = (turning.gibbs - rigid.gibbs + rigid.zpe) / (units.kB * temperature)
    assert entropy == pytest.approx(np.log(states / 3) + mean, abs=0.07)
    assert gibbs == pytest.approx(-np.log(states / 3), abs=0.07)


@pytest.mark.parametrize(
    ("smiles", "wells"),
    [
        ("C", []),
        ("CC#N", []),
        ("CC#C", []),
        ("ClC(Cl)Cl", []),
        ("FCCF", []),
        ("CC", [3]),
        ("CC#CC#CC", [3]),
        ("C[NH3+]", [3]),
        ("[SiH3]O", [3]),
        ("CC(=O)[O-]", [6]),
        ("C[N+](=O)[O-]", [6]),
        ("FC(F)(F)c1ccccc1", [6]),
        ("Cc1ccccc1C", [3, 3]),
        ("Cc1ccccc1Cl", [3]),
        ("CC(C)(C)c1ccccc1", [3, 3, 3, 6]),
    ],
)
def test_tops_are_found_with_their_wells(smiles, wells):
    made = structure_of(smiles)
    assert [top.wells for top in find_tops(made.numbers, made.positions)] == wells


@pytest.mark.parametrize(
    ("smiles", "total"),
    [
        ("CC", 18),
        ("CCC", 18),
        ("CC(C)(C)C", 972),
        ("Cc1ccc(C)cc1", 36),
        ("CC(F)(F)F", 9),
        ("[2H]CC", 3),
        ("CC[2H]", 3),
        ("[2H]C([2H])([2H])C", 9),
    ],
)
def test_outer_and_inner_symmetry_numbers_multiply_to_the_tabulated_one(smiles, total):
    record = on_mmff(smiles)
    inner = np.prod([rotor.symmetry for rotor in HinderedRotor.all_in(record)])
    assert record.outcome.keys["relax_symmetry_number"] * inner == total


def test_ethanes_moment_is_half_a_methyls_and_its_barrier_that_of_a_turn():
    record, eclipsed = on_mmff("CC"), atoms_of(twisted(embedded("CC"), (2, 0, 1, 5), 0), "CC")
    [rotor], x = HinderedRotor.all_in(record), record.positions
    radius = np.linalg.norm(np.cross(x[2] - x[0], x[1] - x[0])) / np.linalg.norm(x[1] - x[0])
    assert rotor.moment == pytest.approx(3 * 1.008 * radius**2 / 2, rel=0.01)
    top = of_calculator(eclipsed, Mmff())(eclipsed.positions)[0]
    assert rotor.barrier == pytest.approx((top - record.outcome.energy) / KCAL, rel=0.1)


def test_stiff_methyls_add_only_their_anharmonicity_however_they_mix_with_soft_modes():
    structure, outcome = record = on_mmff("CC(C)Cc1ccc(cc1)C(C)C(=O)O")
    vibrating = replace(outcome, keys={"relax_frequencies": outcome.keys["relax_frequencies"]})
    plain, kt = Thermochemistry.of(Record(structure, vibrating), 298.15), units.kB * 298.15
    # A deep cosine well holds 1 + kT/4V times the states of its parabola.
    expected = -kt * sum(kt / (4 * rotor.barrier * KCAL) for rotor in HinderedRotor.all_in(record))
    assert outcome.keys["relax_gibbs"] - plain.gibbs == pytest.approx(expected, abs=0.05 * KCAL)
    assert outcome.keys["relax_zpe"] == plain.zpe


def test_the_free_energy_of_a_cf3_does_not_hang_on_its_curvature():
    atoms = atoms_of("FC(F)(F)c1ccccc1")
    mmff, lowest, found = of_calculator(atoms, Mmff()), [], []
    atoms.positions = on_mmff(atoms.info["name"]).positions
    [top] = find_tops(atoms.numbers, atoms.positions)
    slope = top.turns(atoms.positions, np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3))
    for spring in (-0.028, 0):

        def surface(x, spring=spring):
            (energy, forces), turn = mmff(x), slope @ (x - atoms.positions).ravel()
            return energy + spring * turn**2 / 2, forces - spring * turn * slope.reshape(-1, 3)

        keys = with_thermo(atoms, surface, max_steps=0).outcome.keys
        lowest.append(keys["relax_lowest_frequency"])
        found.append(keys["relax_gibbs"] / KCAL)
    assert lowest[1] > 1.8 * lowest[0] > 0
    assert found[1] == pytest.approx(found[0], abs=0.04)


@pytest.mark.parametrize(
    ("smiles", "atoms", "degrees"),
    [
        ("FC(F)(F)c1cc(F)ccc1", (0, 1, 4, 5), 60),
        ("FC(F)(F)c1cc(C(F)(F)F)cc(C(C)(C)C)c1", (0, 1, 4, 5), 45),
        ("[2H]CC=O", (0, 1, 2, 3), 120),
    ],
)
def test_the_wells_of_a_rotor_are_one_conformer_in_a_ranking_by_free_energy(smiles, atoms, degrees):
    first, ranking = embedded(smiles), Ranking(RankingCriteria(by=RankBy.GIBBS), io.BytesIO())
    second = twisted(first, atoms, GetDihedralDeg(first.GetConformer(), *atoms) + degrees)
    for drawn, kcal in ((first, 0), (second, 0.1 if degrees < 120 else 0)):
        record, count = result(drawn, kcal), 3 * first.GetNumAtoms() - 6
        tops = find_tops(record.structure.numbers, record.positions)
        record.outcome.keys |= {
            "relax_frequencies": np.array([-5, *np.linspace(50, 3000, count - 1)]),
            "relax_lowest_frequency": -5,
            "relax_rotors": [(top.pivot + 1, 3, top.wells, 0.1, 3) for top in tops],
            "relax_rotor_shares": np.arange(count) < len(tops),
        }
        add_free_energies([record], 298.15)
        ranking.add(Path(), record)
    [group] = ranking.groups
    ranking.remove_duplicates(group)
    [(_, (_, outcome))] = ranking.records(group)
    assert (outcome.keys["relax_degeneracy"], group.imaginary) == (1, ())


def test_a_top_at_its_transition_state_is_no_rotor():
    atoms = molecule("C2H6")
    atoms.rotate_dihedral(2, 0, 1, 5, 60, indices=[5, 6, 7])
    _, outcome = with_thermo(atoms, xtb(atoms), max_steps=0, fmax=1)
    real = outcome.keys["relax_frequencies"][1:]
    assert ("saddle" in outcome.flags, len(outcome.keys["relax_rotors"])) == (True, 0)
    assert outcome.keys["relax_zpe"] == pytest.approx(real.sum() / 2 * units.invcm)
