"""What the checks found, summed up for the user: each matter once, with counts and examples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autobatch.chem.checks.electronic_state import complete_state, unseen_state
from autobatch.chem.names import mention
from autobatch.core.errors import plural
from autobatch.core.events import Event, Notice, Waiting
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
from autobatch.core.settings import Coordinates, Settings
from autobatch.core.structures import MOLBLOCK, Structure
from autobatch.potentials.entry import Model

MAX_CAUSES, MAX_EXAMPLES = 10, 3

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
    """Why the first was rejected, if it was."""

    def add(self, structure: Structure, file: Path | None) -> None:
        self.count += 1
        self.reason = self.reason or structure.rejection or ""
        if self.count <= MAX_EXAMPLES:
            self.examples.append(mention(structure, file, briefly=True))

    def __str__(self) -> str:
        more = ["..."] if self.count > len(self.examples) else []
        return f"{plural(self.count, 'structure')} ({'; '.join(self.examples + more)})"


class Findings:
    def __init__(self, model: Model, settings: Settings, names_files: bool = False) -> None:
        self._model, self._settings, self.names_files = model, settings, names_files
        self.rejected = 0
        given = {"charge": settings.charge, "spin": settings.spin}
        self._given = {name: value for name, value in given.items() if value is not None}
        self._overruled: dict[str, Mentions] = defaultdict(Mentions)
        self._rejections: dict[str, Mentions] = defaultdict(Mentions)
        self._flags: dict[str, Mentions] = defaultdict(Mentions)
        self._constrained, self._has_periodic = Mentions(), False
        self._told: set[str] = set()

    def add(self, structure: Structure, file: Path) -> None:
        """Take in a structure that has been checked."""
        matters = [self._flags[flag] for flag in structure.flags]
        for name, value in self._given.items():
            if getattr(structure, name) not in (None, value):
                matters.append(self._overruled[name])
        if reason := structure.rejection:
            self.rejected += 1
            # Causes have their own numbers in them, but those of a kind share their remedy.
            remedy = "".join(c for c in reason.rpartition(";")[2] if not c.isdigit())
            known = remedy in self._rejections or len(self._rejections) < MAX_CAUSES
            matters.append(self._rejections[remedy if known else ""])
        else:
            self._has_periodic |= structure.periodic
            if structure.came_constrained:
                matters.append(self._constrained)
        for mentions in matters:
            mentions.add(structure, file if self.names_files else None)

    def foresee(self, subjects: Iterable[tuple[Path, Structure]]) -> Iterator[Event]:
        """Count the inputs of a search or a scan whose charge or spin the model cannot see."""
        from autobatch.chem.graph.drawings import parse_smiles  # RDKit, which `run` does without
        from autobatch.chem.graph.rdkit_atoms import numbers_of

        if self._model.sees_charge or self._settings.ignore_charge:
            return
        yield Waiting("Reading the charges and spins")
        for file, subject in subjects:
            if subject.smiles and MOLBLOCK in subject.data:  # a drawing lacks its hydrogens
                subject.numbers = numbers_of(parse_smiles(subject.smiles))
            if subject.smiles:  # its search states the multiplicity of its starts
                complete_state(subject, self._settings)
            elif subject.rejection is not None:
                continue
            subject.rejection = unseen_state(subject, self._model, self._settings)
            if subject.rejection is not None:
                self.add(subject, file)
        yield from self.notices()

    def notices(self) -> list[Notice]:
        """Return what the user has not been told yet."""
        new = {matter: notice for matter, notice in self._matters() if matter not in self._told}
        self._told.update(new)
        return list(new.values())

    def _matters(self) -> Iterator[tuple[str, Notice]]:
        settings = self._settings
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
            text = (
                f"Dropping {text}" if settings.release else f"Keeping {text}; --release drops them"
            )
            yield "constraints", Notice(text, warning=False)
        is_plain = not (settings.relax_cell or settings.ensure_minimum or settings.thermo)
        if self._has_periodic and is_plain and settings.coordinates is Coordinates.INTERNAL:
            text = "free atoms in a fixed cell relax in Cartesians, whatever --coordinates says"
            yield "coordinates", Notice(text)
        if settings.thermo and self._model.solvent:
            text = "the solvent's surface grid makes free energies uncertain by about 0.2 kcal/mol"
            yield "solvent", Notice(text, warning=False)
