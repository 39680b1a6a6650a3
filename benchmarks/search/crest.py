"""The whole command beside CREST's, on GFN2-xTB and one core: time, and the conformers found.

python -m benchmarks.search.crest [NAME ...]

It needs `crest` and `xtb` on the path, as from conda-forge. CREST takes up to an hour a molecule.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

from benchmarks.search.logged import FOLDER
from benchmarks.search.matching import Minimum, distinct, hartree

MOLECULES = {
    "dopamine": "NCCc1ccc(O)c(O)c1",
    "metronidazole": "Cc1ncc([N+](=O)[O-])n1CCO",
    "vigabatrin": "C=C[C@@H](N)CCC(=O)O",
}
WINDOW = 2.0


def timed(command: list[str | Path], folder: Path, name: str) -> float:
    """Seconds of processor time, which on a free core are those on the clock."""
    if not (record := folder / f"{name}.seconds").exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        one = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with (folder / f"{name}.log").open("w") as log:
            subprocess.run(command, cwd=folder, env=one, stdout=log, stderr=log, check=True)
        record.write_text(str(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
    return float(record.read_text())


def crest(name: str) -> float:
    (folder := FOLDER / name).mkdir(parents=True, exist_ok=True)
    molecule = Chem.AddHs(Chem.MolFromSmiles(MOLECULES[name]))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    rdForceFieldHelpers.MMFFOptimizeMolecule(molecule)
    Chem.MolToXYZFile(molecule, str(folder / "start.xyz"))
    return timed(["crest", "start.xyz", "--gfn2", "-T", "1"], folder, "crest")


def minima_in(path: Path) -> list[Minimum]:
    frames = ase.io.read(path, ":", "xyz")
    comments = path.read_text().splitlines()[1 :: len(frames[0]) + 2]
    energies = (hartree(comment.removeprefix(" energy:")) for comment in comments)
    return list(map(Minimum.of, frames, energies))


def tightened(path: Path, ceiling: float) -> list[Minimum]:
    """CREST leaves some on a slope. xtb relaxes those under the ceiling to the end."""
    ends = []
    for atoms, minimum in zip(ase.io.read(path, ":", "xyz"), minima_in(path), strict=True):
        if minimum.energy < ceiling:
            with tempfile.TemporaryDirectory() as folder:
                ase.io.write(Path(folder, "start.xyz"), atoms, "xyz")
                timed(["xtb", "start.xyz", "--opt", "extreme"], Path(folder), "xtb")
                ends += minima_in(Path(folder, "xtbopt.xyz"))
    return ends


def measure(name: str) -> None:
    theirs_took, folder = crest(name), FOLDER / name
    relax = Path(sys.executable).with_name("relax")
    command = [relax, "search", MOLECULES[name], "--model", "gfn2-xtb", "-o", "relax.xyz"]
    took = timed(command, folder, "relax")
    ours = list(map(Minimum.of, results := ase.io.read(folder / "relax.xyz", ":")))
    written = distinct(minima_in(path := folder / "crest_conformers.xyz"))
    print(
        f"{name}: {took:.0f} s and {results[0].info['relax_total_evaluations']} evaluations, CREST "
        f"{theirs_took:.0f} s, {theirs_took / took:.0f} times; lowest "
        f"{ours[0].energy - written[0].energy:+.2f} kcal/mol from CREST's"
    )
    lowest = min(written[0].energy, ours[0].energy)
    tight = distinct(tightened(path, lowest + WINDOW))
    for how, theirs in ("as written", written), ("tightened", tight):
        wanted, own = ([m for m in each if m.energy < lowest + WINDOW] for each in (theirs, ours))
        missed = [f"{m.energy - lowest:.2f}" for m in wanted if not m.is_among(ours)]
        print(
            f"  {how}: found {len(wanted) - len(missed)} of its {len(wanted)} (missed: "
            f"{' '.join(missed)}), and {sum(not m.is_among(theirs) for m in distinct(own))} more",
            flush=True,
        )


if __name__ == "__main__":
    for each in sys.argv[1:] or MOLECULES:
        measure(each)
