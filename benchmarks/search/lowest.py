"""The lowest conformer on GFN2-xTB, beside CREST's, within a hundredth of its gradients or 4,000.

python -m benchmarks.search.lowest SEARCHES.csv [NAME ...] [--seeds 0 1 2] [--whole]

The table has the columns name, crest_calls, lowest_hartree and smiles. A search is left once it
has reached CREST's energy, or the lowest known where that is lower, unless --whole is given.
"""

import argparse
import csv
import math
from pathlib import Path

from ase import units

from autobatch.chem.units import KCAL
from benchmarks.search.logged import FOLDER, XTB, descent, search

LOWEST_KNOWN = {"WG01": -0.36, "POXTRD_I": -7.70, "FGG55": -3.24}
"""kcal/mol from CREST's."""
REACHED, ROUNDING = 0.1, 0.02


def measure(row: dict[str, str], seed: int, whole: bool) -> None:
    name, crest = row["name"], float(row["lowest_hartree"]) * units.Hartree / KCAL
    target = crest + (LOWEST_KNOWN[name] + REACHED if name in LOWEST_KNOWN else ROUNDING)

    budget = min(int(row["crest_calls"]) // 100, 4000)
    output = FOLDER / f"{name}-{seed}{'-whole' if whole else ''}.xyz"
    _, log = search(
        row["smiles"],
        output,
        XTB,
        -math.inf if whole else target,
        max_evaluations=budget,
        seed=seed,
    )
    evaluations, energies = descent(log)
    first, reached = (
        next((n for n, e in zip(evaluations, energies, strict=True) if e <= limit), None)
        for limit in (crest + ROUNDING, target)
    )
    print(
        f"{name:11} seed {seed}: {energies[-1] - crest:+.2f} kcal/mol from CREST's, which it met "
        f"at {first} and the target at {reached} of {budget} evaluations; {log[-1]['summary']}; "
        f"host {1000 * log[-1]['host'] / len(evaluations):.0f} ms a start",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()
    rows = {row["name"]: row for row in csv.DictReader(arguments.table.read_text().splitlines())}
    for name in arguments.names or rows:
        for seed in arguments.seeds:
            measure(rows[name], seed, arguments.whole)


if __name__ == "__main__":
    main()
