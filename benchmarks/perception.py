"""How often an SDF written from bare coordinates has the molecule's true bonds and charges.

python -m benchmarks.perception SOURCE... [--count N] [--skip N] [--xtb]

A SOURCE is `groups` (the functional groups of `perception.smi`), `nci` (RDKit's copy of the NCI
set), a file of SMILES, or a CSV with a column `smiles`. Each molecule is embedded, relaxed with
MMFF or with `--xtb`, and written with only its atoms, coordinates and total charge.

An extended XYZ file has no true SMILES, so its first conformer of each `molecule` is compared
with RDKit's `DetermineBonds`, and the differences are listed for a chemist to judge.
"""

import argparse
import csv
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdDetermineBonds, rdDistGeom, rdForceFieldHelpers

import autobatch
from autobatch.chem.checks.hydrogens import lacks_hydrogens
from autobatch.chem.checks.inputs import screen
from autobatch.chem.elements import METAL
from autobatch.core.provenance import Provenance
from autobatch.core.results import Outcome, Record, Status
from autobatch.io.atoms import from_atoms
from autobatch.io.formats.sdf.file import SdfFile

SOURCES = {
    "groups": Path(__file__).with_name("perception.smi"),
    "nci": Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi",
}
AWKWARD = Chem.MolFromSmarts("[#15,#16,!+0]")
"""Sulfur, phosphorus or any formal charge, as in nitro groups, N-oxides and ions."""
MOST_ATOMS = 80

type Case = tuple[Chem.Mol | None, Atoms]


def smiles_in(path: Path) -> list[str]:
    lines = path.read_text().splitlines()
    if path.suffix == ".csv":
        return [row["smiles"] for row in csv.DictReader(lines)]
    return [line.split()[0] for line in lines if line.strip() and not line.startswith("#")]


def awkward_molecules(path: Path) -> Iterator[Chem.Mol]:
    """In a fixed random order. Of a salt, the largest ion."""
    listed = smiles_in(path)
    random.Random(0).shuffle(listed)
    for whole in filter(None, map(Chem.MolFromSmiles, listed)):
        molecule = Chem.AddHs(max(Chem.GetMolFrags(whole, asMols=True), key=Chem.Mol.GetNumAtoms))
        odd = any(
            METAL[atom.GetAtomicNum()] or atom.GetNumRadicalElectrons() or atom.GetIsotope()
            for atom in molecule.GetAtoms()
        )
        if molecule.HasSubstructMatch(AWKWARD) and molecule.GetNumAtoms() <= MOST_ATOMS and not odd:
            yield molecule


def embedded(molecules: Iterator[Chem.Mol]) -> Iterator[Case]:
    for molecule in molecules:
        if rdDistGeom.EmbedMolecule(molecule, maxAttempts=20, randomSeed=1) == 0:
            rdForceFieldHelpers.MMFFOptimizeMolecule(molecule, maxIters=300)
            numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
            state = {"charge": Chem.GetFormalCharge(molecule), "spin": 1}
            yield molecule, Atoms(numbers, molecule.GetConformer().GetPositions(), info=state)


def on_xtb(cases: list[Case]) -> list[Case]:
    """Without those that react, for which the true SMILES is no longer true."""
    results = autobatch.relax([atoms for _, atoms in cases], model="gfn2-xtb", fmax=0.05)
    return [
        (molecule, Atoms(start.numbers, end.positions, info=start.info))
        for (molecule, start), end in zip(cases, results, strict=True)
        if "relax_changes" not in end.info
    ]


def by_rdkit(atoms: Atoms) -> Chem.Mol | None:
    rows = "".join(f"{a.symbol} {a.x:f} {a.y:f} {a.z:f}\n" for a in atoms)
    molecule = Chem.MolFromXYZBlock(f"{len(atoms)}\n\n{rows}")
    try:
        charge = int(atoms.info["charge"])
        rdDetermineBonds.DetermineBonds(molecule, charge=charge, maxIterations=10_000)
    except (ValueError, RuntimeError, IndexError):
        return None
    return molecule


def through_sdf(images: list[Atoms]) -> list[Chem.Mol | None]:
    """As RDKit reads them back; None for those marked unknown."""
    records = (Record(from_atoms(*each), Outcome(Status.EVALUATED)) for each in enumerate(images))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out.sdf"
        SdfFile(path).write(records, Provenance({"model": ""}), {})
        found = list(Chem.SDMolSupplier(str(path), removeHs=False))
    return [None if each is None or each.HasProp("bond_orders") else each for each in found]


def normalised(molecule: Chem.Mol) -> Chem.Mol:
    """A sulfoxide is S=O whether or not it was drawn with charges."""
    molecule = Chem.RWMol(molecule)
    while ends := molecule.GetSubstructMatch(Chem.MolFromSmarts("[#15+,#16+]-[OX1-]")):
        molecule.GetBondBetweenAtoms(*ends).SetBondType(Chem.BondType.DOUBLE)
        for atom in ends:
            molecule.GetAtomWithIdx(atom).SetFormalCharge(0)
    Chem.SanitizeMol(molecule)  # MMFF leaves its own idea of aromaticity behind
    return molecule


def smiles_of(molecule: Chem.Mol) -> str:
    """Without configurations, which a true SMILES often leaves open."""
    flat = normalised(molecule)
    Chem.RemoveStereochemistry(flat)
    return Chem.MolToSmiles(Chem.RemoveHs(flat))


def separated_charge(molecule: Chem.Mol) -> tuple[int, int]:
    """Then how much of it is on carbon."""
    charges = [(abs(a.GetFormalCharge()), a.GetAtomicNum()) for a in molecule.GetAtoms()]
    return sum(q for q, _ in charges), sum(q for q, number in charges if number == 6)


def verdict(found: Chem.Mol | None, true: Chem.Mol | None) -> str:
    """A resonance form is as good as the true one if it separates no more charge."""
    if found is None or true is None:
        return "unknown"
    if smiles_of(found) == smiles_of(true):
        configured = normalised(found).HasSubstructMatch(normalised(true), useChirality=True)
        crossed = any(bond.GetStereo() == Chem.BondStereo.STEREOANY for bond in found.GetBonds())
        return "right" if configured else "E/Z left open" if crossed else "wrong"
    same = contacts(found) == contacts(true)
    return "resonance" if same and separated_charge(found) <= separated_charge(true) else "wrong"


def contacts(molecule: Chem.Mol) -> bytes:
    return Chem.GetAdjacencyMatrix(molecule).tobytes()


def flagged(images: list[Atoms], kept: str) -> int:
    """How many are found to lack hydrogens when they keep `all`, the `polar` ones or `none`."""
    count = 0
    for atoms in images:
        distances = atoms.get_all_distances() + 9 * np.eye(len(atoms))
        on_carbon = atoms.numbers[distances.argmin(axis=1)] == 6
        lost = (atoms.numbers == 1) & {"all": False, "polar": on_carbon, "none": True}[kept]
        part, charge = from_atoms(0, atoms[~lost]), int(atoms.info["charge"])
        spin = 1 + int(part.numbers.sum() - charge) % 2
        count += not screen([part])[0].has_its_hydrogens and lacks_hydrogens(part, charge, spin)
    return count


def report(name: str, cases: list[Case]) -> None:
    truths, images = [true for true, _ in cases], [atoms for _, atoms in cases]
    for method, run in (("relax", through_sdf), ("RDKit", lambda a: list(map(by_rdkit, a)))):
        start = time.process_time()
        found = run(images)
        each = 1000 * (time.process_time() - start) / len(cases)
        verdicts = list(map(verdict, found, truths))
        print(f"{name}, {method}: {len(cases)}, {dict(Counter(verdicts))}, {each:.1f} ms each")
        for ours, true, word in zip(found, truths, verdicts, strict=True):
            if word != "right" and method == "relax":
                print(f"  {word}: {true and smiles_of(true)} as {ours and smiles_of(ours)}")
    counts = {kept: flagged(images, kept) for kept in ("all", "polar", "none")}
    print(f"{name}, found to lack hydrogens, by the hydrogens kept: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--skip", type=int, default=0, help="Molecules to pass over first")
    parser.add_argument("--xtb", action="store_true")
    given = parser.parse_args()
    rdBase.DisableLog("rdApp.*")
    for name in given.sources:
        path = SOURCES.get(name, Path(name))
        if path.suffix == ".extxyz":
            first = {a.info["molecule"]: a for a in reversed(ase.io.read(path, ":"))}
            cases = [(by_rdkit(atoms), atoms) for atoms in first.values()]
        else:
            molecules = islice(awkward_molecules(path), given.skip, given.skip + given.count)
            cases = list(embedded(molecules))
        report(path.name, on_xtb(cases) if given.xtb else cases)


if __name__ == "__main__":
    main()
