"""What a structure holds still while it relaxes."""

from autobatch.settings import Settings
from autobatch.structures import Structure


def hold(structure: Structure, settings: Settings) -> str | None:
    """Settle what is held. Returns why that cannot be done, with the remedy."""
    for constraint in structure.constraints:
        if (kind := type(constraint).__name__) not in ("FixAtoms", "FixCartesian"):
            return (
                f"the constraint {kind} is not supported, only FixAtoms and FixCartesian; remove it"
            )
    return None
