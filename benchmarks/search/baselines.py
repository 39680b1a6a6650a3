"""The lowest energy against evaluations, beside relaxing the geometries of RDKit and of openconf.

python -m benchmarks.search.baselines SEARCHES.csv [NAME ...] [--budget N]

It needs `pip install openconf==0.0.19`, and draws build/search.png.
"""

import argparse
import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from ase import Atoms, units
from matplotlib.figure import Figure
from rdkit import Chem
from rdkit.Chem import rdDistGeom

import autobatch
from autobatch.chem.units import KCAL
from benchmarks.search.logged import FOLDER, XTB, descent, search

type Descent = tuple[list[int], list[float]]


def images(molecule: Chem.Mol, ids: list[int]) -> list[Atoms]:
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return [Atoms(numbers, molecule.GetConformer(each).GetPositions()) for each in ids]


def etkdg(smiles: str) -> list[Atoms]:
    molecule, parameters = Chem.AddHs(Chem.MolFromSmiles(smiles)), rdDistGeom.ETKDGv3()
    parameters.randomSeed = 1
    return images(molecule, list(rdDistGeom.EmbedMultipleConfs(molecule, 100, parameters)))


def openconf(smiles: str) -> list[Atoms]:
    """With its defaults, and lowest in MMFF first."""
    from openconf import ConformerConfig, generate_conformers

    ensemble = generate_conformers(smiles, config=ConformerConfig(random_seed=1, num_threads=1))
    ranked = sorted(zip(ensemble.energies, ensemble.conf_ids, strict=True))
    return images(ensemble.mol, [each for _, each in ranked])


def relaxed(name: str, smiles: str, make: Callable[[str], list[Atoms]], budget: int) -> Descent:
    def steps() -> Iterator[tuple[int, float]]:
        spent, lowest = 0, np.inf
        for atoms in autobatch.relax(make(smiles), **XTB):
            if (spent := spent + atoms.info["relax_evaluations"]) > budget:
                return
            if atoms.info["relax_status"] == "converged" and "relax_flags" not in atoms.info:
                lowest = min(lowest, atoms.get_potential_energy() / KCAL)
            yield spent, lowest

    if not (path := FOLDER / f"{name}-{make.__name__}-{budget}.json").exists():
        path.write_text(json.dumps(list(zip(*steps(), strict=True))))
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--budget", type=int, default=600)
    arguments = parser.parse_args()
    rows = {row["name"]: row for row in csv.DictReader(arguments.table.read_text().splitlines())}
    figure = Figure(figsize=(3.3 * len(arguments.names) + 0.6, 3), dpi=150, layout="constrained")
    panels = figure.subplots(1, len(arguments.names), squeeze=False)[0]
    for axes, name in zip(panels, arguments.names, strict=True):
        smiles, budget = rows[name]["smiles"], arguments.budget
        crest = float(rows[name]["lowest_hartree"]) * units.Hartree / KCAL
        _, log = search(smiles, FOLDER / f"{name}-search-{budget}.xyz", XTB, max_evaluations=budget)
        lines = {
            ("ETKDG, run, rank", "#adb5bd"): relaxed(name, smiles, etkdg, budget),
            ("openconf, run, rank", "#e8a33d"): relaxed(name, smiles, openconf, budget),
            ("relax search", "#0b7285"): descent(log),
        }
        for (label, colour), (evaluations, energies) in lines.items():
            above = np.subtract(energies, crest)[: np.searchsorted(evaluations, budget, "right")]
            axes.step(
                [*evaluations[: len(above)], budget],
                [*above, above[-1]],
                where="post",
                label=label,
                color=colour,
            )
            reached = evaluations[np.argmax(above < above[-1] + 0.02)]
            print(f"{name} {label}: {above[-1]:+.2f} at {reached}")
        axes.axhline(0, color="black", linestyle=":", linewidth=1, label="CREST's lowest")
        axes.set(
            title=name,
            xlabel="Evaluations",
            xlim=(0, budget),
            ylim=(above[-1] - 0.4, max(above[-1] + 5, 1)),
        )
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Lowest energy, kcal/mol")
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize=8,
    )
    figure.savefig(FOLDER.with_suffix(".png"))


if __name__ == "__main__":
    main()
