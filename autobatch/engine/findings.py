"""What the checks found, summed up for the user: each matter once, with counts and examples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from autobatch.core.events import Notice
from autobatch.core.flags import (
    ASYMMETRIC_UNIT,
    CHARGE_IGNORED,
    CONVERTED,
    F_IN_CORE,
    LOOKS_LIKE_BOHR,
    MISSING_HYDROGENS,
    PERIODIC_ON_MOLECULAR,
    SPIN_UNPOLARISED,
    STEREO_ENUMERATED,
    UNFINISHED,
)
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.potentials.models import Model

MOST_CAUSES = 10

_CAUTIONS = {
    CHARGE_IGNORED: "{model} does not see charge or spin, so it treats {these} as neutral "
    "ground states, flagged {flag}. OrbMol sees both: --model orbmol-v2",
    LOOKS_LIKE_BOHR: "the coordinates of {these} may be in bohr, and are taken as ångström; "
    "flagged {flag}. The key length_unit=bohr converts them",
    PERIODIC_ON_MOLECULAR: "{model} was made for molecules, and gets a periodic cell in "
    "{these}; flagged {flag}. For crystals, use orb-v3 or 7net-0",
    SPIN_UNPOLARISED: "{model} has no spin polarisation, so the energies of {these} are too "
    "high beside those of lower multiplicities; flagged {flag}. Compare spin states with DFT",
    F_IN_CORE: "{model} keeps f electrons in the core, so in {these} every lanthanide is "
    "trivalent and their spin has no effect; flagged {flag}",
    MISSING_HYDROGENS: "the geometry of {these} has open valences that its charge and spin do not "
    "explain; flagged {flag}. Add the hydrogens, as `obabel -h` does, or state the charge",
    STEREO_ENUMERATED: "the input of {these} leaves configurations open, so each stereoisomer is "
    "searched, one of each pair of mirror images, and flagged {flag}",
    CONVERTED: "the file gives {these} in bohr or nm; converted to ångström and flagged {flag}",
    UNFINISHED: "the log of {these} is of a job that was killed or did not converge; its steps "
    "are read as far as they go, and flagged {flag}",
    ASYMMETRIC_UNIT: "the cell of {these} has symmetry that its atoms do not fill in; relaxed as "
    "a molecule and flagged {flag}. For the crystal, expand it to P1 or give its CIF",
}


@dataclass
class Mentions:
    """How many structures something applies to, and the first few of them."""

    count: int = 0
    examples: list[str] = field(default_factory=list)
    reason: str = ""
    """Of the first."""

    def add(self, example: str, reason: str = "") -> None:
        self.count += 1
        self.examples, self.reason = [*self.examples, example][:3], self.reason or reason

    def __str__(self) -> str:
        examples = "; ".join(self.examples) + ("; ..." if self.count > len(self.examples) else "")
        return f"{self.count:,} structure{'s' * (self.count != 1)} ({examples})"


class Findings:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.sources: list[str] = []
        """The names of the inputs, if there are several."""
        self.rejected = 0
        self._model, given = model, {"charge": settings.charge, "spin": settings.spin}
        self._given = {name: value for name, value in given.items() if value is not None}
        self._overruled: dict[str, Mentions] = defaultdict(Mentions)
        self._rejections: dict[str, Mentions] = defaultdict(Mentions)
        self._flags: dict[str, Mentions] = defaultdict(Mentions)
        self._constrained, self._release = Mentions(), settings.release

    def add(self, structure: Structure) -> None:
        # A study's starts are alike, and it gives the reason itself if they are rejected.
        if structure.parent is not None and (structure.rejection or structure.index % 2):
            return
        if reason := structure.rejection:
            self.rejected += 1
            # Causes have their own numbers in them, but those of a kind share their remedy.
            remedy = "".join(c for c in reason.rpartition(";")[2] if not c.isdigit())
            known = remedy in self._rejections or len(self._rejections) < MOST_CAUSES
            self._rejections[remedy if known else ""].add(self._place(structure), reason)
        elif structure.came_constrained:
            self._constrained.add(self._place(structure))
        for flag in structure.flags:
            self._flags[flag].add(self._place(structure))
        for name, value in self._given.items():
            if getattr(structure, name) not in (None, value):
                self._overruled[name].add(self._place(structure))

    def _place(self, structure: Structure) -> str:
        source = f"{self.sources[structure.source]}, " if self.sources else ""
        return f"{source}index {structure.input_index}"

    def matters(self) -> Iterator[tuple[str, Notice]]:
        """Each with a name, by which it can be told only once."""
        for remedy, mentions in self._rejections.items():
            first = "the first: " if mentions.count > 1 else ""
            yield f"rejected {remedy}", Notice(f"{mentions} rejected; {first}{mentions.reason}")
        for flag, mentions in self._flags.items():
            text = _CAUTIONS.get(flag, "{these} flagged {flag}")
            yield flag, Notice(text.format(model=self._model.name, these=mentions, flag=flag))
        for name, mentions in self._overruled.items():
            text = f"--{name} does not apply to {mentions}, for which the input states another"
            yield name, Notice(text)
        if self._constrained.count:
            text = f"the constraints that the input carries for {self._constrained}"
            text = f"Dropping {text}" if self._release else f"Keeping {text}; --release drops them"
            yield "constraints", Notice(text, warning=False)
