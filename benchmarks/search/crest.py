"""The whole command beside CREST's, on GFN2-xTB and one core: time, and the conformers found.

python -m benchmarks.search.crest [NAME ...]

It needs `crest` on the path, as from conda-forge, and CREST takes half an hour for each molecule.
"""

import os
import resource
import subprocess
import sys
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


def crest(name: str) -> tuple[float, list[Minimum]]:
    (folder := FOLDER / name).mkdir(parents=True, exist_ok=True)
    molecule = Chem.AddHs(Chem.MolFromSmiles(MOLECULES[name]))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    rdForceFieldHelpers.MMFFOptimizeMolecule(molecule)
    Chem.MolToXYZFile(molecule, str(folder / "start.xyz"))
    seconds = timed(["crest", "start.xyz", "--gfn2", "-T", "1"], folder, "crest")
    path = folder / "crest_conformers.xyz"
    comments = path.read_text().splitlines()[1 :: molecule.GetNumAtoms() + 2]
    frames = zip(ase.io.read(path, ":", "xyz"), comments, strict=True)
    return seconds, distinct(Minimum.of(atoms, hartree(comment)) for atoms, comment in frames)


def measure(name: str) -> None:
    theirs_took, theirs = crest(name)
    relax, folder = Path(sys.executable).with_name("relax"), FOLDER / name
    command = [relax, "search", MOLECULES[name], "--model", "gfn2-xtb", "-o", "relax.xyz"]
    took = timed(command, folder, "relax")
    ours = list(map(Minimum.of, results := ase.io.read(folder / "relax.xyz", ":")))
    lowest = min(theirs[0].energy, ours[0].energy)
    wanted, own = ([m for m in each if m.energy < lowest + WINDOW] for each in (theirs, ours))
    missed = [f"{m.energy - lowest:.2f}" for m in wanted if not m.is_among(ours)]
    print(
        f"{name}: {took:.0f} s and {results[0].info['relax_total_evaluations']} evaluations, CREST "
        f"{theirs_took:.0f} s, {theirs_took / took:.0f} times; lowest "
        f"{ours[0].energy - theirs[0].energy:+.2f} kcal/mol from CREST's; found "
        f"{len(wanted) - len(missed)} of its {len(wanted)} (missed: {' '.join(missed)}), and "
        f"{sum(not m.is_among(theirs) for m in distinct(own))} more"
    )


if __name__ == "__main__":
    for each in sys.argv[1:] or MOLECULES:
        measure(each)
