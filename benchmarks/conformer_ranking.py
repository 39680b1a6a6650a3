"""How well a model ranks conformers, against DLPNO-CCSD(T) at the same geometries.

python -m benchmarks.conformer_ranking FOLDER --model NAME [--weights FILE] [--every 4]

FOLDER holds extended XYZ files of Folmsbee and Hutchison's conformers, with the keys `molecule`,
`charge` and `dlpno_hartree`. With `--stored KEY`, energies in hartree from the files are judged.

The manual's rows start from the 286 molecules that remain of the study's charged set and every
third of its neutral set, by name, once those with no listed charge, an odd electron count, mixed
formulas or under two energies are dropped. Every fourth with three or more conformers is taken.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from scipy.stats import spearmanr

import autobatch
from autobatch.chem.units import KCAL


def sample(folder: Path, every: int) -> list[list[Atoms]]:
    """The conformers of every so many molecules, in the order of their names."""
    molecules = defaultdict(list)
    for path in sorted(folder.glob("*.extxyz")):
        for atoms in ase.io.iread(path):
            molecules[atoms.info["molecule"]].append(atoms)
    usable = [molecules[name] for name in sorted(molecules) if len(molecules[name]) >= 3]
    return usable[::every]


def stored(conformers: list[Atoms], key: str) -> np.ndarray:
    return np.array([atoms.info.get(key, np.nan) for atoms in conformers]) * units.Hartree


def evaluated(molecules: list[list[Atoms]], **settings: object) -> list[np.ndarray]:
    conformers = [atoms for each in molecules for atoms in each]
    results = autobatch.relax(conformers, max_steps=0, ignore_charge=True, **settings)
    energies = [atoms.get_potential_energy() if atoms.calc else np.nan for atoms in results]
    return np.split(np.array(energies), np.cumsum([len(each) for each in molecules])[:-1])


def scores(energies: np.ndarray, reference: np.ndarray) -> tuple[float, float, bool]:
    """Error about the mean in kcal/mol, rank correlation, and whether its pick is a good one."""
    errors = (energies - reference) / KCAL
    regret = (reference[energies.argmin()] - reference.min()) / KCAL
    return np.abs(errors - errors.mean()).mean(), spearmanr(energies, reference)[0], regret < 0.5


def cells(molecules: list[list[Atoms]], energies: list[np.ndarray], charged: bool) -> list[str]:
    chosen = [
        (found, stored(each, "dlpno_hartree"))
        for each, found in zip(molecules, energies, strict=True)
        if bool(each[0].info["charge"]) == charged
    ]
    complete = [pair for pair in chosen if np.isfinite(pair[0]).all()]
    kind, count = "ions" if charged else "neutral", sum(len(found) for found, _ in complete)
    print(f"{kind}: {len(complete)} of {len(chosen)} molecules, {count} conformers")
    if not complete:
        return ["", "", ""]
    error, correlation, good = np.array([scores(*pair) for pair in complete]).T
    return [f"{np.median(error):.2f}", f"{np.nanmedian(correlation):.2f}", f"{good.mean():.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="orb-v3")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--stored", metavar="KEY")
    parser.add_argument("--every", type=int, default=4)
    given = parser.parse_args()
    molecules = sample(given.folder, given.every)
    if not molecules:
        parser.error(f"{given.folder} holds no .extxyz file of conformers")
    if given.stored:
        energies = [stored(each, given.stored) for each in molecules]
    else:
        energies = evaluated(molecules, model=given.model, weights=given.weights)
    row = [*cells(molecules, energies, False), *cells(molecules, energies, True)]
    print(f"| `{given.stored or given.model}` | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
