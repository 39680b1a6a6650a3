"""The starting geometries of the benchmarks. Needs pyberny and RDKit, so runs among the peers.

python -m benchmarks.molecules SET OUTPUT.xyz
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import ase.io
from ase import Atoms
from ase.collections import s22

SETS = ("drugs12", "baker", "birkholz", "s22", "awkward", "rdkit")
SEEDS = (1, 2, 3)

SMILES = {
    "alkyne": """
        CC#CC C#CCO CCC#CCC c1ccccc1C#Cc1ccccc1 CC#CC#CC C#CC(C)(O)CC OC(=O)C#CC C#CC#CC#C
        C1CCCC#CCC1 C[Si](C)(C)C#CC CN(CC#C)Cc1ccccc1 C#CC1(O)CCCCC1""",
    "nitrile": """
        CC#N N#CCCC#N N#Cc1ccccc1O C=CC#N CCOC(=O)CC#N N#CC(C#N)=C(C#N)C#N CN(C)C#N CC[N+]#[C-]
        CSC#N CC(O)(C#N)CC N#CCNCC#N Cc1ccccc1C#[N+][O-]""",
    "allene": """
        CC=C=CC C=C=CCO CC(C)=C=C(C)C C=C=C=C CC=C=C=CC CC(C)=C=O CCN=C=O CCN=C=NCC CCN=[N+]=[N-]
        C=CCN=C=S O=C=C=C=O C1CCCC=C=CCC1""",
    "ion": """
        CCC(=O)[O-] C[N+](C)(C)CCO NC(N)=[NH2+] CCn1cc[n+](C)c1 [O-]c1ccccc1 COP(=O)([O-])OC
        CCS(=O)(=O)[O-] C[C+](C)C [NH3+]CCCC[NH3+] [O-]C(=O)CCC(=O)[O-] C[N+](C)(C)CC(=O)[O-]
        F[B-](F)(F)F""",
    "macrocycle": """
        C1CCCCCCCCCCC1 C1COCCOCCOCCO1 C1COCCOCCOCCOCCO1 O=C1CCCCCCCCCCO1 C1CNCCNCCNCCN1
        O=C1CNC(=O)CNC(=O)CNC(=O)CN1 C1CSCCSCCS1 C1CCCC/C=C/CCC1 O=C1CCCCCCCCCN1
        C1Cc2ccc(cc2)CCc2ccc1cc2 C1CCCc2cccc(c2)CCC1 O=C1CCC(=O)OCCOCCO1""",
    "hypervalent": """
        FS(F)(F)(F)(F)F FP(F)(F)(F)F FS(F)(F)F FI(F)F CS(=O)(=O)N(C)C COP(=O)(OC)OC
        FS(F)(F)(F)(F)c1ccccc1 ClI(Cl)c1ccccc1 O=C1OI(O)c2ccccc12 F[P-](F)(F)(F)(F)F
        COP(OC)(OC)(OC)OC C=P(C)(C)C""",
    "cage": """
        C12C3C4C1C5C2C3C45 C1C2CC1C2 C1C23CC12C3 C12C3C1C23 C12C3C1C1C2C31 C1C2CC3CC1CC(C2)C3
        C1C2C3C2C2C1C32 C1CC12CC2 C1C2CC12 C1N2CN3CN1CN(C2)C3 OC(=O)C12CC(N)(C1)C2
        C1=CC2C=CC1C=C2""",
    "ordinary": """
        CC(=O)Oc1ccccc1C(=O)O CN1CCCC1c1cccnc1 NCCc1ccc(O)c(O)c1 CC(C)CC(N)C(=O)O OCC(O)C(O)CO
        CC(=O)NC(C)C(=O)NC CCOC(=O)c1ccc(N)cc1 Cc1ncc([N+](=O)[O-])n1CCO CSSCC(N)C(=O)O
        CCN(CC)C(=O)c1cccc(C)c1 ClCCN(C)CCCl FC(F)(F)C(Cl)Br CC(C)=CCCC(C)=CCO OB(O)c1cccs1
        COc1cc(C=O)ccc1O NS(=O)(=O)c1ccc(N)cc1""",
}


def drugs12() -> Iterator[Atoms]:
    yield from ase.io.iread(Path(__file__).with_name("drugs12.xyz"))


def from_pyberny(name: str) -> Iterator[Atoms]:
    from berny.benchmarks import data_dir, load_reference

    for molecule, facts in sorted(load_reference(name).items()):
        atoms = ase.io.read(str(data_dir(name) / f"{molecule}.xyz"))
        yield labelled(atoms, molecule, facts["charge"], facts["mult"])


def rattled_s22() -> Iterator[Atoms]:
    for name in s22.names:
        atoms = s22[name]
        atoms.rattle(0.03, seed=1)
        yield labelled(atoms, name)


def embedded(smiles: str, name: str, seed: int) -> Atoms:
    """The geometry as ETKDGv3 leaves it, with no force field to tidy it."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDistGeom

    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    settings = rdDistGeom.ETKDGv3()
    settings.randomSeed = seed
    with rdBase.BlockLogs():
        if rdDistGeom.EmbedMolecule(molecule, settings) < 0:
            # Its rules demand straight alkynes and allenes, which no small ring can offer.
            settings.useBasicKnowledge = settings.useExpTorsionAnglePrefs = False
            rdDistGeom.EmbedMolecule(molecule, settings)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    atoms = Atoms(numbers, molecule.GetConformer().GetPositions())
    return labelled(atoms, name, Chem.GetFormalCharge(molecule))


def rdkit_starts() -> Iterator[Atoms]:
    for family, block in SMILES.items():
        for index, smiles in enumerate(block.split()):
            yield from (embedded(smiles, f"{family}_{index}_{seed}", seed) for seed in SEEDS)


def awkward_sample() -> Iterator[Atoms]:
    """One start of every other molecule in the awkward families."""
    for atoms in rdkit_starts():
        family, index, seed = atoms.info["name"].split("_")
        if family != "ordinary" and int(index) % 2 == 0 and int(seed) == SEEDS[0]:
            yield atoms


def labelled(atoms: Atoms, name: str, charge: int = 0, spin: int = 1) -> Atoms:
    return Atoms(
        atoms.numbers, atoms.positions, info={"name": name, "charge": charge, "spin": spin}
    )


def molecules(name: str) -> list[Atoms]:
    own = {"drugs12": drugs12, "s22": rattled_s22, "awkward": awkward_sample, "rdkit": rdkit_starts}
    return list(own[name]() if name in own else from_pyberny(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a set's starting geometries.")
    parser.add_argument("set", choices=SETS)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    ase.io.write(arguments.output, molecules(arguments.set))
