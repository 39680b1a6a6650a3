"""The SMILES among a command's arguments, as one input."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from autobatch.core.structures import Structure
from autobatch.io.formats import registry as formats
from autobatch.io.inputs import Input


class TypedSmiles(Input):
    """No file is behind it, so its `path` is only a word for messages."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments, self.path, self.format = list(arguments), Path("SMILES"), formats.SMILES
        self.digest = hashlib.sha256(json.dumps(self.arguments).encode()).hexdigest()[:16]
        self.select, self.states, self.metadata = None, [], {}

    def __iter__(self) -> Iterator[Structure]:
        for index, argument in enumerate(self.arguments):
            yield typed_structure(index, argument, "on the command line")

    @property
    def stem(self) -> str:
        from autobatch.chem.names import formula_of

        return formula_of(next(iter(self))) or "smiles"


def typed_structure(index: int, text: str, place: str) -> Structure:
    from autobatch.io.formats.smiles.rows import structure_of
    from autobatch.io.formats.smiles.table import typed_row

    return structure_of(index, typed_row(text), place)
