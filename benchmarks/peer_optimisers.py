"""Sella on GFN2-xTB, one line of JSON for each molecule. Runs in the peers' environment.

python -m benchmarks.peer_optimisers STARTS.xyz
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import ase.io
from ase import Atoms
from tblite.ase import TBLite

FMAX = 0.01
MAX_STEPS = 250


class Run(NamedTuple):
    name: str
    evaluations: int
    converged: bool
    energy: float
    """eV"""


class CountedXtb(TBLite):
    """The surface that every optimiser is measured on."""

    def __init__(self, atoms: Atoms) -> None:
        charge, spin = int(atoms.info["charge"]), int(atoms.info["spin"])
        super().__init__(
            method="GFN2-xTB", accuracy=0.1, charge=charge, multiplicity=spin, verbosity=0
        )
        self.evaluations = 0

    def calculate(self, *args, **kwargs) -> None:
        self.evaluations += 1
        super().calculate(*args, **kwargs)


def sella(atoms: Atoms) -> Run:
    from sella import Sella

    atoms.calc = surface = CountedXtb(atoms)
    try:
        converged = Sella(atoms, order=0, internal=True, logfile=None).run(FMAX, MAX_STEPS)
        energy = atoms.get_potential_energy()
    except Exception:  # A peer's crash on one molecule is a result, and the table shows it.
        converged, energy = False, float("nan")
    return Run(atoms.info["name"], surface.evaluations, bool(converged), float(energy))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Relax each molecule with Sella.")
    parser.add_argument("starts", type=Path)
    for start in ase.io.iread(parser.parse_args().starts):
        print(json.dumps(sella(start)), flush=True)
