"""What an input says of its job, beyond the molecule and its constraints."""

from enum import StrEnum
from typing import Any, NamedTuple, Self

STATED_KEYS = ("stated_job", "stated_solvent", "unsupported_setting")
"""The keys for the fields of a `StatedJob`, which so last through any journal and output."""
REACTION_COORDINATE = "reaction_coordinate"
"""The key for what changes at a saddle, as in `1,2;2,3`, with atoms from 1."""
ROLE = "stated_role"
"""The key that is `reactant` or `product` where a job for a saddle starts from its ends."""


class JobType(StrEnum):
    """The jobs that do not seek a minimum."""

    TRANSITION_STATE = "transition_state"
    REACTION_PATH = "reaction_path"
    SURFACE_CROSSING = "surface_crossing"


class StatedJob(NamedTuple):
    type: JobType | None = None
    solvent: str | None = None
    """The solvent in the input's words, which may be only a dielectric constant."""
    unsupported: str | None = None
    """A field, an excited state or the like, in the input's words."""

    @classmethod
    def from_keys(cls, keys: dict[str, Any]) -> Self:
        name, *others = (str(keys.get(key, "")) or None for key in STATED_KEYS)
        return cls(JobType(name) if name and name in JobType else None, *others)

    def as_keys(self) -> dict[str, str]:
        return {key: str(value) for key, value in zip(STATED_KEYS, self, strict=True) if value}

    def completed_by(self, other: "StatedJob") -> "StatedJob":
        """Take what this leaves open from another job on the same geometry."""
        return StatedJob(
            self.type or other.type,
            self.solvent or other.solvent,
            self.unsupported or other.unsupported,
        )
