"""The cost of the flags, of `relax rank` and of `relax report`, on results made up in bulk.

python -m benchmarks.answers FOLDER [flags] [bulk] [shuffled] [one-group] [clusters] [large]

FOLDER holds Folmsbee and Hutchison's conformers as extended XYZ. Nothing is relaxed: the results
are those conformers, turned and jiggled, with made-up energies. They are kept in build/answers.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import batched, cycle, islice, product
from pathlib import Path

import numpy as np
from ase.build import molecule
from scipy.spatial.transform import Rotation

from autobatch.chem.checks.changes import flag_changes
from autobatch.chem.units import KCAL
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.core.structures import Structure, water
from autobatch.io.inputs import Input
from autobatch.io.outputs import write_output
from benchmarks.conformers import machine

FOLDER = Path("build/answers")
RELAX = Path(sys.executable).with_name("relax")
RNG = np.random.default_rng(0)


def folmsbee(folder: Path) -> list[Structure]:
    return [each for path in sorted(folder.glob("*.extxyz")) for each in Input(path)]


def jiggled(structure: Structure) -> np.ndarray:
    return structure.positions + RNG.normal(scale=0.01, size=structure.positions.shape)


def result(index: int, model: Structure, kcal: float, shuffle: bool) -> Record:
    order = RNG.permutation(len(model)) if shuffle else np.arange(len(model))
    positions = Rotation.random(rng=RNG).apply(jiggled(model))[order]
    info = {"name": f"{model.info['name']}-{index}"}
    structure = replace(model, index=index, numbers=model.numbers[order], info=info)
    forces = RNG.normal(scale=0.002, size=positions.shape)
    evaluations = int(RNG.gamma(5, 4)) + 1
    outcome = Outcome(Status.CONVERGED, None, evaluations, positions, kcal * KCAL, forces, 0.005)
    return Record(structure, outcome)


def bulk(models: list[Structure], count: int, shuffle: bool) -> Iterator[Record]:
    """Each conformer many times over, at one of 20 energies that lie 0.2 kcal/mol apart."""
    for index, model in enumerate(islice(cycle(models), count)):
        kcal = model.info["ref_rel_kcal"] + 0.2 * RNG.integers(20) + RNG.uniform(0, 0.01)
        yield result(index, model, kcal, shuffle)


def one_group(count: int) -> Iterator[Record]:
    """Distinct conformers of a chain, each twice and all of one energy: the worst case."""
    from rdkit import Chem
    from rdkit.Chem import AllChem, rdMolTransforms

    chain = Chem.AddHs(Chem.MolFromSmiles("F" + "C" * 12 + "Cl"))
    AllChem.EmbedMolecule(chain, randomSeed=0)
    numbers, shape = np.array([a.GetAtomicNum() for a in chain.GetAtoms()]), chain.GetConformer()
    seen: set[tuple[int, ...]] = set()
    while len(seen) < count // 2:
        torsions = tuple(RNG.choice([65, 180, -65], 11).tolist())
        for k, degrees in enumerate(torsions):
            rdMolTransforms.SetDihedralDeg(shape, k, k + 1, k + 2, k + 3, degrees)
        apart = (Chem.Get3DDistanceMatrix(chain, force=True) > 1.7) | (
            Chem.GetDistanceMatrix(chain) < 3
        )
        mirrored = tuple(180 if degrees == 180 else -degrees for degrees in torsions)
        if apart.all() and not {torsions, mirrored} & seen:
            seen.add(torsions)
            model = Structure(
                0, numbers, shape.GetPositions(), charge=0, spin=1, info={"name": "c"}
            )
            yield from (result(2 * len(seen) - k, model, 0.0, shuffle=True) for k in (2, 1))


def clusters(count: int, spread: float) -> Iterator[Record]:
    """Eight waters on one cube of oxygens, each turned at random, within `spread` kcal/mol."""
    corners, one = np.array([*product((0, 3.2), repeat=3)]), water()
    for index in range(count):
        turned = (one.positions - one.positions[0]) @ Rotation.random(8, rng=RNG).as_matrix()
        positions = (turned + corners[:, None]).reshape(-1, 3)
        model = replace(
            one, numbers=np.tile(one.numbers, 8), positions=positions, info={"name": "w"}
        )
        yield result(index, model, RNG.uniform(0, spread), shuffle=False)


def large(atoms: int) -> Iterator[Record]:
    """Two copies of one structure, a grid of acetamides, whose amides need a Lewis structure."""
    one = molecule("CH3CONH2")
    sites = 7.0 * np.array([*islice(product(range(10), repeat=3), atoms // len(one))])
    numbers, positions = np.tile(one.numbers, len(sites)), one.positions + sites[:, None]
    model = Structure(0, numbers, positions.reshape(-1, 3), charge=0, spin=1, info={"name": "a"})
    return (result(index, model, 0.0, shuffle=True) for index in range(2))


def measure(*arguments: object) -> None:
    """The time is the processor's, which other work on the machine does not lengthen much."""
    command = [RELAX, *map(str, arguments), "--overwrite"]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    last = process.stdout.read().splitlines()[-1:]
    _, status, usage = os.wait4(process.pid, 0)
    seconds, size = usage.ru_utime + usage.ru_stime, Path(command[-2]).stat().st_size
    cost = f"{seconds:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB at peak, wrote {size / 1e6:.1f} MB."
    print(f"  {arguments[0]}: status {status}, {cost}", *last, flush=True)


def saved(name: str, records: Iterator[Record]) -> Path:
    path = FOLDER / f"{name}.xyz"
    if not path.exists():
        write_output(path, records, Provenance({"input": name, "model": "made-up"}), {})
    return path


def answer(name: str, records: Iterator[Record], report: bool = False) -> None:
    path = saved(name, records)
    print(name, flush=True)
    measure("rank", path, "-o", FOLDER / "ranked.xyz")
    if report:
        measure("report", path, "-o", FOLDER / f"{name}.html")


def milliseconds_each(count: int, work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e3 * min(times) / count


def flags(folder: Path) -> None:
    models = folmsbee(folder)
    records = [Record(s, Outcome(Status.CONVERGED, positions=jiggled(s))) for s in models]
    print(f"reading: {milliseconds_each(len(models), lambda: folmsbee(folder)):.2f} ms each")
    for size in (1, 8, 256):
        steps = list(batched(records, size))
        each = milliseconds_each(len(records), lambda steps=steps: list(map(flag_changes, steps)))
        print(f"flags, {size} at a time: {each:.2f} ms each")


def main(folder: Path, wanted: list[str]) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(machine())
    if "flags" in wanted:
        flags(folder)
    if "bulk" in wanted:
        for count in (27_500, 275_000):
            answer(f"bulk-{count}", bulk(folmsbee(folder), count, shuffle=False), report=True)
    if "shuffled" in wanted:
        answer("shuffled", bulk(folmsbee(folder), 27_500, shuffle=True))
    if "one-group" in wanted:
        answer("one-group", one_group(10_000))
    if "clusters" in wanted:
        for spread, count in product((20, 0), (500, 3000)):
            answer(f"clusters-{count}-within-{spread}", clusters(count, spread))
    if "large" in wanted:
        answer("large", large(8000))


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        sys.argv[2:] or ["flags", "bulk", "shuffled", "one-group", "clusters", "large"],
    )
