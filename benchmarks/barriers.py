"""How often `relax ts` joins two ends, and in how many evaluations.

python -m benchmarks.barriers --reactions FOLDER   # reactants.xyz, products.xyz, reactions.csv
python -m benchmarks.barriers                      # the reactions below, as people draw them
"""

import argparse
import csv
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial.transform import Rotation

import autobatch

MARGIN = 0.05
"""eV by which a saddle may lie over the reference."""
DRAWN = {
    "SN2": "[Cl-:1].[CH3:2][Br:3]>>[Cl:1][CH3:2].[Br-:3]",
    "identity SN2": "[Cl-:1].[CH3:2][Cl:3]>>[Cl:1][CH3:2].[Cl-:3]",
    "methylation": "[CH3:1][S:2][CH3:3].[CH3:4][OH2+:5]>>[CH3:1][S+:2]([CH3:3])[CH3:4].[OH2:5]",
    "Diels-Alder": "[CH2:1]=[CH:2][CH:3]=[CH2:4].[CH2:5]=[CH2:6]"
    ">>[CH2:1]1[CH:2]=[CH:3][CH2:4][CH2:5][CH2:6]1",
    "Claisen": "[CH2:1]=[CH:2][O:3][CH2:4][CH:5]=[CH2:6]>>[O:3]=[CH:2][CH2:1][CH2:6][CH:5]=[CH2:4]",
    "ring opening": "[CH2:1]1[CH:2]=[CH:3][CH2:4]1>>[CH2:1]=[CH:2][CH:3]=[CH2:4]",
    "click": "[CH3:1][N:2]=[N+:3]=[N-:4].[CH:5]#[CH:6]>>[CH3:1][n:2]1[n:3][n:4][cH:5][cH:6]1",
    "keto-enol": "[H:4][CH2:1][CH:2]=[O:3]>>[CH2:1]=[CH:2][O:3][H:4]",
    "pyridone": "[H:8][O:1][c:2]1[n:3][cH:4][cH:5][cH:6][cH:7]1"
    ">>[O:1]=[c:2]1[n:3]([H:8])[cH:4][cH:5][cH:6][cH:7]1",
    "water relay": "[H:4][NH:1][CH:2]=[O:3].[H:6][OH:5]>>[NH:1]=[CH:2][O:3][H:6].[H:4][OH:5]",
    "hydration": "[CH2:1]=[O:2].[H:4][OH:3]>>[H:4][O:2][CH2:1][OH:3]",
    "abstraction": "[CH3:1].[H:3][CH2:2][CH3:4]>>[H:3][CH3:1].[CH2:2][CH3:4]",
    "isocyanide": "[CH3:1][N+:2]#[C-:3]>>[CH3:1][C:3]#[N:2]",
    "imine": r"[CH3:1]/[CH:2]=[N:3]/[CH3:4]>>[CH3:1]/[CH:2]=[N:3]\[CH3:4]",
}
"""Every heavy atom is numbered, and any hydrogen that moves."""


def drawn(smiles: str, seed: int) -> Atoms:
    """Build each molecule by itself, turn it at random, and put them side by side."""
    reading = Chem.SmilesParserParams()
    reading.removeHs = False
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles, reading))
    random, positions = np.random.default_rng(seed), np.zeros((molecule.GetNumAtoms(), 3))
    parts = zip(Chem.GetMolFrags(molecule), Chem.GetMolFrags(molecule, asMols=True), strict=True)
    for place, (atoms, part) in enumerate(parts):
        AllChem.EmbedMolecule(part, randomSeed=seed)
        AllChem.MMFFOptimizeMolecule(part)
        own = Rotation.random(rng=random).apply(part.GetConformer().GetPositions())
        positions[list(atoms)] = own - own.mean(axis=0) + [8 * place, 0, 0]
    order = np.argsort(
        [
            atom.GetAtomMapNum() or 100 + atom.GetNeighbors()[0].GetAtomMapNum() + random.random()
            for atom in molecule.GetAtoms()
        ]
    )
    spin = 1 + sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms())
    info = {"charge": Chem.GetFormalCharge(molecule), "spin": spin}
    return Atoms([atom.GetAtomicNum() for atom in molecule.GetAtoms()], positions, info=info)[order]


def drawn_ends(name: str, seed: int = 1) -> list[Atoms]:
    ends = [drawn(side, seed + k) for k, side in enumerate(DRAWN[name].split(">>"))]
    for end in ends:
        end.info["name"] = name
    return ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reactions", type=Path)
    parser.add_argument("--model", default="gfn2-xtb")
    parser.add_argument("--weights")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of names")
    given = parser.parse_args()
    references = {}
    if folder := given.reactions:
        sides = (ase.io.read(folder / name, ":") for name in ("reactants.xyz", "products.xyz"))
        pairs = list(zip(*sides, strict=True))
        if given.model == "gfn2-xtb":
            rows = csv.DictReader((folder / "reactions.csv").read_text().splitlines())
            references = {row["name"]: float(row["saddle_energy_ev"]) for row in rows}
    else:
        pairs = [drawn_ends(name, given.seed) for name in DRAWN]
    pairs = [pair for pair in pairs if any(part in pair[0].info["name"] for part in given.only)]
    reactants, products = zip(*pairs, strict=True)
    results = autobatch.ts(reactants, given.model, to=products, weights=given.weights)
    joined = right = 0
    for saddle in results:
        info = saddle.info
        converged, reference = info["relax_status"] == "converged", references.get(info["name"])
        over = saddle.get_potential_energy() - reference if reference and saddle.calc else np.nan
        joined, right = joined + converged, right + (converged and not over > MARGIN)
        print(
            f"{info['name']:20} {info['relax_status']:12} {info['relax_evaluations']:4} "
            f"{info.get('relax_total_evaluations', 0):4} evaluations {over:+6.2f} eV "
            f"{info.get('relax_barrier', np.nan):6.1f} kcal/mol {info.get('relax_reason', '')[:70]}"
        )
    median = np.median([each.info.get("relax_total_evaluations", 0) for each in results])
    print(f"{joined} of {len(results)} join their ends, {right} within any reference's margin")
    print(f"{median:g} evaluations in the median, with the proof")


if __name__ == "__main__":
    main()
