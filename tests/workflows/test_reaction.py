"""`relax reaction`, beside sums by hand from ASE's thermochemistry."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms
from ase.thermochemistry import IdealGasThermo
from chemistry import JOB, disguised, embedded, result, saved, twisted

from autobatch.core.results import Status
from autobatch.ensemble.thermochemistry import add_free_energies

KCAL = units.kcal / units.mol
IN_WATER = JOB.replace("gfn2-xtb", "gfn2-xtb+alpb-water")


def vibrating(molecule, kcal, name, job=JOB, linear=False):
    """Its modes are so stiff that the quasi-RRHO entropy is the harmonic one."""
    record = result(molecule, kcal, f"{job};thermo:True;revision:2", name=name)
    count = 3 * len(record.structure) - (5 if linear else 6)
    record.outcome.keys["relax_frequencies"] = np.linspace(900 + 100 * (kcal % 1), 3000, count)
    add_free_energies([record], 298.15)
    return record


def chlorination(job=JOB):
    """Each made-up energy has 100 eV taken off, so the reaction's is 100 eV less than it seems."""
    anti, gauche = (twisted(embedded("ClCCCl"), range(4), degrees) for degrees in (180, 65))
    low = -100 / KCAL - 20
    return [
        vibrating("C=C", 0, "ethene", job),
        vibrating("ClCl", 0, "Cl2", job, linear=True),
        vibrating(anti, low, "1,2-dichloroethane", job),
        vibrating(gauche, low + 0.5, "1,2-dichloroethane", job),
        vibrating(disguised(gauche, 1, mirror=True), low + 0.5, "1,2-dichloroethane", job),
    ]


def by_ase(record, symmetry, kelvin, pascal):
    """The enthalpy and the free energy, in kcal/mol."""
    atoms = Atoms(record.structure.numbers, record.positions)
    quanta = record.outcome.keys["relax_frequencies"] * units.invcm
    shape = "linear" if len(atoms) == 2 else "nonlinear"
    known = {"atoms": atoms, "symmetrynumber": symmetry, "spin": 0}
    gas = IdealGasThermo(quanta, shape, potentialenergy=record.outcome.energy, **known)
    return gas.get_enthalpy(kelvin, False) / KCAL, gas.get_gibbs_energy(
        kelvin, pascal, False
    ) / KCAL


def rows():
    with Path("r.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("job", "kelvin", "state"),
    [(JOB, 298.15, "1 atm"), (JOB, 450, "1 atm"), (IN_WATER, 320, "1 mol/L")],
)
def test_whole_ensembles_give_the_sums_by_hand(relax, job, kelvin, state):
    records, rt = chlorination(job), units.kB * kelvin / KCAL
    pascal = 101_325 if state == "1 atm" else 1000 * 8.314462 * kelvin
    ethene, chlorine, anti, gauche = (
        np.array(by_ase(record, symmetry, kelvin, pascal))
        for record, symmetry in zip(records, (4, 2, 2, 2), strict=False)
    )
    wells = np.array([anti, gauche, gauche]) - ethene - chlorine
    weights = np.exp(-wells[:, 1] / rt)
    enthalpy, gibbs = weights @ wells[:, 0] / weights.sum(), -rt * math.log(weights.sum())

    files = saved("a.sdf", records[:3]), saved("b.xyz", records[3:])
    options = "--temperature", kelvin, "--summary", "r.csv"
    done = relax("reaction", "ethene + Cl2 -> 1,2-dichloroethane", *files, *options)
    assert done.returncode == 0 and "warning" not in done.stderr
    [row] = rows()
    found = [float(row[f"d{name}_kcal_mol"]) for name in "EHG"]
    assert found == pytest.approx([-20, enthalpy, gibbs], abs=0.003)
    assert float(row["dS_cal_mol_K"]) == pytest.approx(1000 * (enthalpy - gibbs) / kelvin, abs=0.01)
    assert float(row["K"]) == pytest.approx(weights.sum(), rel=0.005)
    lines = done.stdout.splitlines()
    assert lines[-2].split() == ["ΔG", "=", f"{found[2]:.2f}", "kcal/mol"]
    assert state == row["standard_state"] and state in done.stdout and max(map(len, lines)) <= 80


def test_without_frequencies_there_is_only_the_energy(relax):
    saved("butane.relaxed.xyz", [result("CCCC", 1.5)])
    saved("r.xyz", [vibrating("CC(C)C", 0, "C(C)(C)C")])
    done = relax("reaction", "butane = C(C)(C)C", "butane.relaxed.xyz", "r.xyz")
    assert done.stdout.splitlines()[-1].split() == ["ΔE", "=", "-1.50", "kcal/mol"]
    assert "frequencies of butane" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_equations_loses_only_those_that_are_refused(relax, encoding):
    forward = "ethene + Cl2 → 1,2-dichloroethane"
    lines = (
        "# mine",
        "",
        f"{forward}  # adds",
        "ethene = Cl2",
        "50 1,2-dichloroethane = 50 ethene+50Cl2",
    )
    Path("eq.txt").write_bytes("\r\n".join(lines).encode(encoding))
    done = relax("reaction", "eq.txt", saved("r.db", chlorination()), "--summary", "r.csv")
    assert done.returncode == 3 and "eq.txt:4: ethene = Cl2: it does not balance" in done.stderr
    first, refused, last = rows()
    assert float(last["dG_kcal_mol"]) == pytest.approx(-50 * float(first["dG_kcal_mol"]))
    assert refused["dE_kcal_mol"] == "" and "C 2 and 0" in refused["reason"]
    assert int(last["K"].partition("E")[2]) == math.floor(-50 * math.log10(float(first["K"])))


def spoiled(name, kcal=0, **changes):
    record = result("O", kcal, name=name)
    for field, value in changes.items():
        setattr(
            record.outcome if hasattr(record.outcome, field) else record.structure, field, value
        )
    return record


@pytest.mark.parametrize(
    ("equation", "complaint"),
    [
        ("2 water -> water", "H 4 and 2, O 2 and 1"),
        ("water -> cation", "charge 0 and 1"),
        ("water -> heavy", "2H 0 and 2"),
        ("Watr -> water", "no result is named 'Watr'; the nearest are 'water'"),
        ("isomers -> isomers", "'isomers' means 2 molecules: CCO"),
        ("water -> wet", "different models or solvents ('water': gfn2-xtb; 'wet': gfn2-xtb+alpb"),
        ("both -> water", "'both' has results of different models or solvents"),
        ("lost -> water", "'lost' has no usable result: failed; the SCF diverged"),
        ("slow -> water", "lowest result of 'slow' is unconverged"),
        ("noisy -> water", "lowest result of 'noisy' is flagged"),
        ("held -> water", "'held' has no usable result: constrained"),
        ("top -> water", "'top' has no usable result: flagged, which --keep saddle"),
        ("water -> carried", "models for the frequencies ('water': gfn2-xtb; 'carried': pm6"),
        ("old ether -> ethanol", "different conventions"),
        ("equations.txt", "name a file of equations that exists"),
        ("r.xyz", "r.xyz:1: '3' is no equation"),
    ],
)
def test_what_cannot_be_summed_is_refused_by_name(relax, equation, complaint):
    carried, ethanol = vibrating("O", 0, "carried"), vibrating("CCO", 0, "ethanol")
    carried.outcome.keys["relax_frequencies_model"] = "pm6"
    ethanol.outcome.keys |= {"relax_rotors": [1, 3, 3, 3, 3], "relax_rotor_shares": np.eye(21)[0]}
    (old := vibrating("COC", 0, "old ether")).outcome.keys["relax_job"] = JOB
    records = [vibrating("O", 0, "water"), carried, ethanol, old, result("[2H]O[2H]", name="heavy")]
    records += [result(smiles, name="isomers") for smiles in ("CCO", "COC")]
    records += [result("O", job=IN_WATER, name=name) for name in ("wet", "both")]
    records += [spoiled("both"), spoiled("cation", charge=1, spin=2), spoiled("slow")]
    records += [spoiled("slow", -1, status=Status.UNCONVERGED), spoiled("top", flags=("saddle",))]
    records += [spoiled("noisy"), spoiled("noisy", -1, flags=("frequencies_uncertain",))]
    records += [spoiled("lost", status=Status.FAILED, reason="the SCF diverged")]
    records += [spoiled("held", constraints=[FixAtoms([0, 1, 2])], fixed=np.ones((3, 3), bool))]
    done = relax("reaction", equation, saved("r.xyz", records), "--summary", "r.csv")
    assert (done.returncode, done.stdout, Path("r.csv").exists()) == (2, "", False)
    assert complaint in done.stderr
