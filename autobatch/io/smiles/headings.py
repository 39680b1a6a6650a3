"""What people call the columns of SMILES and of names."""

import re

_KINDS = "canonical|can|connectivity|cx|rdkit|std|standard|standardi[sz]ed|parent|input|original"
_SMILES = (
    "(isomeric|iso)smiles|smilesisomeric",
    "smiles?|smi",
    f"({_KINDS})+smiles|smiles({_KINDS})",
)
"""The first that a table has is taken, since PubChem's other SMILES lack the configurations."""
_MAYBE_SMILES = (".*smiles.*", "structure")
_THING = "compound|cmpd|cpd|molecule|mol|ligand|drug|substance"
_NAMES = ("name", f"({_THING})name", "title", _THING, f"({_THING})?id|identifier|label|code")
_MAYBE_NAMES = (".*name", "(.*chembl|zinc|catalog|pubchem|drugbank)?c?id")


def of_smiles(titles: list[str], loosely: bool) -> list[int]:
    """The columns with the best claim. Outside a table, `bad_smiles` is more likely a bad one."""
    loosely = loosely or bool(_best(titles, _NAMES))
    short = [title if len(title.split()) < 4 else "" for title in titles]
    return _best(short, _SMILES + _MAYBE_SMILES * loosely)


def of_names(titles: list[str], smiles: int) -> int | None:
    others = ["" if column == smiles else title for column, title in enumerate(titles)]
    ids = [column for column, title in enumerate(others) if re.search(r"(?i)[ _]id$", title)]
    return next(iter(_best(others, _NAMES + _MAYBE_NAMES) or ids), None)


def is_of_smiles(title: str) -> bool:
    return bool(_best([title], _SMILES))


def are_usual(titles: list[str]) -> bool:
    """Enough so for a comment to be the header."""
    return bool(_best(titles, _SMILES) and _best(titles, _NAMES))


def _best(titles: list[str], patterns: tuple[str, ...]) -> list[int]:
    words = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
    matches = ([n for n, word in enumerate(words) if re.fullmatch(p, word)] for p in patterns)
    return next(filter(None, matches), [])
