"""TorsionDrive with geomeTRIC on GFN2-xTB, one line of JSON for each molecule. Runs in the peers'
environment.

python -m benchmarks.peer_scans STARTS.xyz
"""

import argparse
import contextlib
import io
import json
import logging
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from geometric.ase_engine import EngineASE
from geometric.molecule import Molecule
from geometric.optimize import run_optimizer
from torsiondrive import td_api

from benchmarks.peer_optimisers import CountedXtb

STEP = 15
OPTIONS = {"qccnv": True, "reset": True, "epsilon": 0.0, "enforce": 0.1}
"""Those that TorsionDrive's own launcher gives geomeTRIC."""


def held(atoms: Atoms, bohr: list[float], degrees: str, surface: CountedXtb) -> tuple:
    """The start, the end and its energy, in TorsionDrive's units."""
    molecule = Molecule()
    molecule.elem = atoms.get_chemical_symbols()
    molecule.xyzs = [np.reshape(bohr, (-1, 3)) * units.Bohr]
    molecule.build_topology()
    chain = " ".join(map(str, atoms.info["along"]))
    Path("held.txt").write_text(f"$set\ndihedral {chain} {float(degrees)}\n")
    path = run_optimizer(
        customengine=EngineASE(molecule, surface), input="job", constraints="held.txt", **OPTIONS
    )
    return bohr, (path.xyzs[-1] / units.Bohr).ravel().tolist(), path.qm_energies[-1]


def drive(atoms: Atoms) -> dict:
    surface, began = CountedXtb(atoms), time.process_time()
    start = (atoms.positions / units.Bohr).ravel().tolist()
    dihedral = (atoms.info["along"] - 1).tolist()
    state = td_api.create_initial_state([dihedral], [STEP], atoms.get_chemical_symbols(), [start])
    while jobs := td_api.next_jobs_from_state(state):
        done = {at: [held(atoms, x, at, surface) for x in starts] for at, starts in jobs.items()}
        td_api.update_state(state, done)
    lowest = td_api.collect_lowest_energies(state)
    return {
        "name": atoms.info["name"],
        "relaxations": sum(map(len, state["grid_status"].values())),
        "evaluations": surface.evaluations,
        "seconds": time.process_time() - began,
        "energies": {at: energy * units.Hartree for (at,), energy in sorted(lowest.items())},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Scan each molecule's `along` with TorsionDrive.")
    parser.add_argument("starts", type=Path)
    logging.disable()
    for start in ase.io.read(parser.parse_args().starts, ":"):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            found = drive(start)
        print(json.dumps(found), flush=True)
