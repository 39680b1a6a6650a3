"""Energy-and-force evaluations to reach 0.01 eV/Å on GFN2-xTB, beside Sella's.

python -m benchmarks.evaluations [SET ...] [--recorded] [--each]
"""

import argparse
import csv
import json
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import CalculationFailed, Calculator
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from autobatch.chem.constraints.held import constrain
from autobatch.core.results import Outcome, Status
from autobatch.core.settings import Settings
from autobatch.io.atoms import from_atoms
from autobatch.optimize import Optimizer
from benchmarks.molecules import SETS
from benchmarks.peer_optimisers import FMAX, CountedXtb, Run

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers/bin/python"
WITHOUT_SELLA = "rdkit"
"""This set checks robustness. Sella runs on its sample, `awkward`."""
TOUCHING = 4.5
"""Å. A complex whose molecules come no closer has drifted apart."""


def relax(start: Atoms) -> Outcome:
    """Without the checks for saddles, which the peers do not make either."""
    return relax_on(start, CountedXtb(start), Optimizer(fmax=FMAX, ensure_minimum=False))


def relax_on(start: Atoms, calculator: Calculator, optimizer: Optimizer) -> Outcome:
    structure = from_atoms(0, start)
    if reason := constrain(structure, Settings()):
        raise ValueError(reason)
    optimizer.admit([structure], [0])
    atoms = Atoms(start.numbers, pbc=start.pbc, calculator=calculator)
    while True:
        batch = optimizer.batch
        atoms.positions, atoms.cell = batch.positions.numpy(), batch.cell[0].numpy()
        try:
            answer = [[atoms.get_potential_energy()], atoms.get_forces()]
            answer += [[atoms.get_stress(voigt=False)]] if batch.strained[0] else []
        except CalculationFailed:
            answer = [[np.nan], np.zeros_like(atoms.positions)]
        if left := optimizer.step(*(torch.from_numpy(np.array(part)) for part in answer)):
            return left[0][1]


def starts_of(name: str) -> list[Atoms]:
    with tempfile.TemporaryDirectory() as folder:
        among_peers("molecules", name, starts := Path(folder) / "starts.xyz")
        return ase.io.read(starts, ":")


def among_peers(module: str, *arguments: str | Path) -> str:
    command = [PEERS, "-W", "ignore", "-m", f"benchmarks.{module}", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def sella_now(starts: Path) -> dict[str, Run]:
    lines = among_peers("peer_optimisers", starts).splitlines()
    runs = [Run(*json.loads(line)) for line in lines if line.startswith('["')]
    return {run.name: run for run in runs}


def sella_recorded(name: str) -> dict[str, Run]:
    with Path(__file__).with_name("force_calls.csv").open() as table:
        rows = [r for r in csv.DictReader(table) if (r["set"], r["optimiser"]) == (name, "sella")]
    return {
        r["name"]: Run(r["name"], int(r["calls_0.01"]), True, float(r["energy_eV"])) for r in rows
    }


def drifted_apart(outcome: Outcome) -> bool:
    near = cdist(outcome.positions, outcome.positions) < TOUCHING
    return connected_components(near, return_labels=False) > 1


def summary(outcomes: dict[str, Outcome]) -> str:
    converged = [o for o in outcomes.values() if o.status is Status.CONVERGED]
    total = sum(o.evaluations for o in outcomes.values())
    return (
        f"{len(converged)} of {len(outcomes)} converged in {total} evaluations "
        f"(mean {total / len(outcomes):.1f}); {sum(o.fell_back for o in outcomes.values())} fell "
        f"back to Cartesians, {sum(map(drifted_apart, converged))} drifted apart"
    )


def comparison(outcomes: dict[str, Outcome], sella: dict[str, Run]) -> str:
    both = [n for n, o in outcomes.items() if o.status is Status.CONVERGED and sella[n].converged]
    ours, theirs = (sum(runs[n].evaluations for n in both) for runs in (outcomes, sella))
    excess = [1000 * (outcomes[n].energy - sella[n].energy) for n in both]
    return (
        f"Sella converged {sum(run.converged for run in sella.values())}. Where both did: {ours} "
        f"evaluations to Sella's {theirs} (mean {theirs / len(both):.1f}), "
        f"ratio {ours / theirs:.2f}\n  energy above Sella's, meV: median {np.median(excess):+.2f}, "
        f"lowest {min(excess):+.1f}, highest {max(excess):+.1f}"
    )


def detail(name: str, outcome: Outcome, peer: Run | None) -> str:
    line = f"{name:40} {outcome.status:12} {outcome.evaluations:4}"
    if peer is None or outcome.energy is None:
        return line
    return f"{line}  Sella {peer.evaluations:4} {1000 * (outcome.energy - peer.energy):+9.1f} meV"


def measure(name: str, recorded: bool, each: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        starts = Path(folder) / "starts.xyz"
        among_peers("molecules", name, starts)
        outcomes = {atoms.info["name"]: relax(atoms) for atoms in ase.io.iread(starts)}
        sella = sella_recorded(name) if recorded or name == WITHOUT_SELLA else sella_now(starts)
    print(f"{name}: {summary(outcomes)}", flush=True)
    if sella:
        print(f"  {comparison(outcomes, sella)}", flush=True)
    for molecule, outcome in outcomes.items():
        if each or outcome.status is not Status.CONVERGED:
            print(f"    {detail(molecule, outcome, sella.get(molecule))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", choices=SETS, help="default: all")
    parser.add_argument("--recorded", action="store_true", help="Sella's counts from the table")
    parser.add_argument("--each", action="store_true", help="a line for every molecule")
    arguments = parser.parse_args()
    for name in arguments.sets or SETS:
        measure(name, arguments.recorded, arguments.each)


if __name__ == "__main__":
    main()
