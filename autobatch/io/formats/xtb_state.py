"""xtb's `.CHRG` and `.UHF`, which give the charge and the unpaired electrons for their folder."""

from pathlib import Path
from typing import NamedTuple

from autobatch.core.errors import InputError
from autobatch.core.structures import Structure
from autobatch.io.files.lines import numbered, whole


class StateFile(NamedTuple):
    path: Path
    quantity: str
    """`charge` or `spin`."""
    value: int

    def __str__(self) -> str:
        return f"{self.quantity}={self.value} from {self.path}"

    def apply_to(self, structure: Structure) -> None:
        if (own := getattr(structure, self.quantity)) is None:
            setattr(structure, self.quantity, self.value)
        elif own != self.value:
            if structure.smiles:  # not even a search can take it now
                structure.smiles = structure.rejection = None
            structure.rejection = structure.rejection or (
                f"its {self.quantity}={own} contradicts {self.quantity}={self.value} from the "
                f"{self.path.name} beside it; correct one, or move that file away"
            )


def state_files(folder: Path) -> list[StateFile]:
    found = []
    for name, quantity, offset in ((".CHRG", "charge", 0), (".UHF", "spin", 1)):
        if (path := folder / name).is_file():
            # A second line may share the charge out among fragments.
            words = next((text.split() for _, text in numbered(path) if text), [""])
            try:
                found.append(StateFile(path, quantity, whole(words[0]) + offset))
            except ValueError as error:
                raise InputError(f"{path}: {error}; correct the file, or remove it") from None
    return found
