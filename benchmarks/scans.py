"""`relax scan` beside TorsionDrive with geomeTRIC, on five drug-like fragments with GFN2-xTB.

python -m benchmarks.scans [--peer FILE]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms

from autobatch.chem.units import KCAL
from autobatch.core.settings import Settings
from autobatch.studies.scan.options import ScanOptions
from autobatch.workflows.job.request import Request
from autobatch.workflows.job.run import Job
from autobatch.workflows.scan import Scan
from benchmarks.evaluations import PEERS
from benchmarks.molecules import embedded

FRAGMENTS = {
    "acetanilide": ("CC(=O)Nc1ccccc1", (2, 4, 5, 6)),
    "N-methylmethanesulfonamide": ("CS(=O)(=O)NC", (1, 2, 5, 6)),
    "N-methyl-2-furamide": ("CNC(=O)c1ccco1", (1, 2, 3, 5)),
    "histaminium": ("[NH3+]CCc1c[nH]cn1", (1, 2, 3, 4)),
    "1-(2-pyridyl)ethanol": ("C[C@H](O)c1ccccn1", (3, 2, 4, 9)),
}


def start_of(name: str) -> Atoms:
    smiles, along = FRAGMENTS[name]
    atoms = embedded(smiles, name, seed=1)
    atoms.info["along"] = np.array(along)
    return atoms


def run_peer(results: Path, folder: Path) -> None:
    ase.io.write(starts := folder / "starts.xyz", list(map(start_of, FRAGMENTS)))
    with results.open("w") as file:
        command = PEERS, "-m", "benchmarks.peer_scans", starts
        subprocess.run(command, stdout=file, check=True)


def ours(name: str, folder: Path) -> tuple[int, dict[float, float]]:
    """Evaluations, and the energy at each angle."""
    ase.io.write(start := folder / f"{name}.xyz", start_of(name))
    settings = Settings.of({"model": "gfn2-xtb"})
    method = Scan(settings, ScanOptions(along=(FRAGMENTS[name][1],)))
    *_, done = Job(Request(inputs=[start], settings=settings, method=method)).run()
    points = ase.io.read(done.report["output"], ":")
    energies = {point.info["relax_scan_value"]: point.get_potential_energy() for point in points}
    return done.report["evaluations"], energies


def compare(peer: dict, folder: Path) -> None:
    evaluations, energies = ours(peer["name"], folder)
    above = [(energies[int(at) % 360] - theirs) / KCAL for at, theirs in peer["energies"].items()]
    print(
        f"{peer['name']:28} {evaluations:4} evaluations, TorsionDrive {peer['evaluations']:4}, "
        f"share {evaluations / peer['evaluations']:.2f}; {len(above)} points, "
        f"{min(above):+.3f} to {max(above):+.3f} kcal/mol from its energies",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare torsion scans with TorsionDrive's.")
    parser.add_argument("--peer", type=Path, help="Keeps TorsionDrive's results for the next time.")
    with tempfile.TemporaryDirectory() as scratch:
        kept = parser.parse_args().peer or Path(scratch, "peer.jsonl")
        if not kept.exists():
            run_peer(kept, Path(scratch))
        for line in kept.read_text().splitlines():
            compare(json.loads(line), Path(scratch))
