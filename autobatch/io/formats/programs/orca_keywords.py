"""The keywords and blocks of an ORCA job, and the job that they ask for."""

import re
from dataclasses import dataclass

from autobatch.core.stated_job import JobType, StatedJob

OPT = r"(?:crude|sloppy|loose|normal|(?:very)?tight|interp|l-|c|z|gdiis-[cz]?)?opth?"

_TYPES = {
    JobType.TRANSITION_STATE: r"(?:opt|scan)ts\S*|(?:\w+-)?neb-(?:mmf)?ts",
    JobType.REACTION_PATH: r"irc|(?:\w+-)?neb(?:-\w+)?",
    JobType.SURFACE_CROSSING: r"(?:ci|mecp)-opt|surfcrossopt",
}
_CONTINUUM = r"(?:c-?pcm[cx]?|smd(?:18)?|alpb|gbsa|(?:dd)?cosmo(?:-?rs)?)"
_SOLVENTS = (
    r'\b(?:smd|alpb|ddcosmo|cpcmx)?solvent[\s=]+"([^"\n]+)"',
    rf"\b{_CONTINUUM}\s*\(\s*([^)\n]+)\)",
    r"%\s*(?:cpcm|cosmo)\b[^%]*?\b(epsilon[\s=]+[\d.]+)",
)
_ENVIRONMENT_OR_STATE = re.compile(
    r"%\s*pointcharges\b|\b(?:efield|brokensym|flipspin|ghostfrags)(?=[\s=])|\bdeltascf\b"
)
_EXCITED = re.compile(r"%\s*(?:tddft|cis|rocis)\b(?![^%]*\biroot[\s=]+0\b)")


@dataclass(frozen=True)
class OrcaKeywords:
    text: str
    """In lower case, without comments."""

    def find(self, keyword: str) -> str | None:
        """A word after `!` that matches this pattern, or such a `RunTyp`."""
        lines = re.findall(r"!(.*)", self.text) + re.findall(r"\bruntyp[\s=]+(\S+)", self.text)
        return next((w for w in " ".join(lines).split() if re.fullmatch(keyword, w)), None)

    def is_on(self, switch: str) -> bool:
        """Whether the last value of this variable of a block is true, however that is spelt."""
        values = re.findall(rf"\b{switch}[\s=]+(\w+)", self.text)
        return bool(values) and values[-1] not in ("false", "off", "no", "0")

    @property
    def moves_atoms(self) -> bool:
        return bool(self._type() or self.find(rf"{OPT}|\w+opt|geom|md|goat\S*"))

    @property
    def job(self) -> StatedJob:
        return StatedJob(self._type(), self._solvent(), self._unsupported())

    def _type(self) -> JobType | None:
        if re.search(r"\bts_search[\s=]+ef\b", self.text):
            return JobType.TRANSITION_STATE
        return next((kind for kind, keyword in _TYPES.items() if self.find(keyword)), None)

    def _solvent(self) -> str | None:
        named = (found[1] for pattern in _SOLVENTS if (found := re.search(pattern, self.text)))
        return " ".join(next(named, "").split()) or self.find(_CONTINUUM)

    def _unsupported(self) -> str | None:
        """An excitation at the ground state's geometry changes nothing here."""
        found = _ENVIRONMENT_OR_STATE.search(self.text)
        if self.moves_atoms or self.find("(?:num|an)?freq|(?:en|num)grad"):
            found = found or _EXCITED.search(self.text)
        return found[0] if found else None
