"""What people call the columns of SMILES and of names, and what names look like."""

import re

_KINDS = "canonical|can|connectivity|cx|rdkit|std|standard|standardi[sz]ed|parent|input|original"
_SMILES = (
    "(isomeric|iso)smiles|smilesisomeric",
    "smiles?|smi",
    f"({_KINDS})+smiles|smiles({_KINDS})",
)
"""The first that a table has is taken, since PubChem's other SMILES lack the configurations."""
_THING = "compound|cmpd|cpd|molecule|mol|ligand|drug|substance"
_NAMES = ("name", f"({_THING})name", "title", _THING, f"({_THING})?id|identifier")
_MAYBE_NAMES = (
    "code",
    "(pref|preferred|common|iupac|chemical|generic|trivial|systematic|product|sample)name",
    "(.*chembl|zinc|catalog|pubchem|drugbank)?c?id",
    "label",
    ".*name",
)
_OF_SOMETHING_ELSE = re.compile(
    r"(?i)target|assay|protein|\bgene\b|receptor|enzyme|organism|cell|tissue|document|journal"
    r"|author|class|series|scaffold|cluster|project|plate|solvent|(vendor|supplier|source).?name"
)
_CLASS = re.compile(
    r"(?i)-?[01]|true|false|yes|no|pos(itive)?|neg(ative)?|train(ing)?|test|val(id(ation)?)?|decoy"
    r"|high|medium|low|(in|non|un)?[-_ ]?(active|toxic|soluble|binder|inhibitor|mutagen(ic)?)"
)
_MEASUREMENT = re.compile(r"(?i)[<>=~ ]*[-+\u2212]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e-\d+)%?|-\d+|nan")
DISTINCT = 0.75
"""At least this share of a column's cells differ, if they are names."""


def of_smiles(titles: list[str], loosely: bool) -> list[int]:
    """Find the columns with the best claim. Outside a table, `bad_smiles` is likely a bad one."""
    maybe = (".*smiles.*", "structure") if loosely or _has_names(titles) else ()
    short = [title if len(title.split()) < 4 else "" for title in titles]
    return _best(short, _SMILES + maybe)


def of_names(titles: list[str], smiles: int, rows: list[list[str]]) -> int | None:
    """A heading that leaves doubt counts only if the cells under it could be names."""
    others = ["" if column == smiles else title for column, title in enumerate(titles)]
    if sure := _best(others, _NAMES):
        return sure[0]
    for column, title in enumerate(others):
        cells = _column(rows, column)
        is_numbered_class = title.lower() == "label" and all(map(str.isdecimal, cells))
        if _OF_SOMETHING_ELSE.search(title) or is_numbered_class or not _could_be_names(cells):
            others[column] = ""
    ids = [column for column, title in enumerate(others) if re.search(r"(?i)[ _]id$", title)]
    found = _best(others, _MAYBE_NAMES[:-2]) or ids or _best(others, _MAYBE_NAMES[-2:])
    return next(iter(found), None)


def of_unheaded_names(smiles: int, width: int, rows: list[list[str]]) -> int | None:
    """Find the nearest column that could be names. Words go before whole numbers."""
    columns = {n: _column(rows, n) for n in range(width) if n != smiles}
    return min(
        (n for n, cells in columns.items() if _could_be_names(cells)),
        key=lambda n: (all(map(str.isdecimal, columns[n])), abs(n - smiles)),
        default=None,
    )


def are_values(cells: list[str]) -> bool:
    """Say whether they are all measurements or classes, such as `0.5` or `inactive`."""
    return bool(cells) and all(_MEASUREMENT.fullmatch(c) or _CLASS.fullmatch(c) for c in cells)


def _could_be_names(cells: list[str]) -> bool:
    return len(set(cells)) >= DISTINCT * len(cells) and not are_values(cells)


def _column(rows: list[list[str]], column: int) -> list[str]:
    return [cell.strip() for row in rows for cell in row[column:][:1] if cell.strip()]


def is_of_smiles(title: str) -> bool:
    return bool(_best([title], _SMILES))


def are_usual(titles: list[str]) -> bool:
    """Say whether these titles are usual enough for a comment to be the header."""
    return bool(_best(titles, _SMILES)) and _has_names(titles)


def _has_names(titles: list[str]) -> bool:
    return bool(_best(titles, (*_NAMES, "label|code")))


def _best(titles: list[str], patterns: tuple[str, ...]) -> list[int]:
    words = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
    matches = ([n for n, word in enumerate(words) if re.fullmatch(p, word)] for p in patterns)
    return next(filter(None, matches), [])
