"""The lowest frequency on GFN2-xTB and its cost, beside `ase.vibrations` at the same geometry.

python -m benchmarks.minima [SET ...] [--atoms LEAST MOST]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.vibrations import Vibrations
from scipy.linalg import null_space

from autobatch.core.result_keys import LOWEST_FREQUENCY
from autobatch.core.results import NOISE
from autobatch.core.structures import Floats
from autobatch.optimize import Optimizer
from autobatch.optimize.curvature.normal_modes import wavenumbers
from benchmarks.evaluations import relax, relax_on, starts_of
from benchmarks.peer_optimisers import CountedXtb

SETS = ("drugs12", "birkholz", "baker")


def frequencies_by_ase(atoms: Atoms) -> Floats:
    """From its full Hessian of 6N evaluations, without translations and rotations."""
    atoms.calc = CountedXtb(atoms)
    with tempfile.TemporaryDirectory() as folder:
        vibrations = Vibrations(atoms, name=str(Path(folder) / "vib"), delta=0.005)
        vibrations.run()
        hessian = vibrations.get_vibrations().get_hessian_2d()
    roots, x = np.sqrt(atoms.get_masses()).repeat(3), atoms.positions
    rigid = [roots * motion.ravel() for e in np.eye(3) for motion in (e + 0 * x, np.cross(e, x))]
    basis = null_space(rigid, rcond=1e-4) / roots[:, None]
    return wavenumbers(np.linalg.eigvalsh(basis.T @ hessian @ basis))


def measure(name: str, least: int, most: int) -> None:
    rows = []
    for atoms in (start for start in starts_of(name) if least <= len(start) <= most):
        atoms.positions = relax(atoms).positions
        found = relax_on(atoms, CountedXtb(atoms), Optimizer(max_steps=0, ensure_minimum=True))
        ours, theirs = found.keys.get(LOWEST_FREQUENCY, np.nan), frequencies_by_ase(atoms)[0]
        rows.append((found.evaluations - 1, 6 * len(atoms), ours, theirs))
        print(f"  {atoms.info['name']:28} {rows[-1][0]:3} displaced {ours:8.1f}, ASE {theirs:8.1f}")
    displacements, full, ours, theirs = np.array(rows).T
    print(
        f"{name}: {displacements.mean():.1f} displacements, "
        f"{displacements.sum() / full.sum():.1%} of a full Hessian; "
        f"{(theirs < -NOISE).sum()} saddles by ASE, and the same verdict on "
        f"{((ours < -NOISE) == (theirs < -NOISE)).sum()} of {len(rows)}; "
        f"median difference {np.median(abs(ours - theirs)):.1f} cm⁻¹",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", choices=SETS, help="default: all")
    parser.add_argument("--atoms", type=int, nargs=2, default=(2, 1000), help="of the molecules")
    arguments = parser.parse_args()
    for name in arguments.sets or SETS:
        measure(name, *arguments.atoms)


if __name__ == "__main__":
    main()
