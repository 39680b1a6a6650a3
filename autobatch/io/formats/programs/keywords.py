"""The keywords of Gaussian and ORCA, and the job that they ask for."""

import re
from typing import NamedTuple

from autobatch.io.keys.stated_job import JobType, StatedJob

OPT = "[fp]?opt(?:i[a-z]*)?"
"""Gaussian takes any abbreviation that is unique."""
RESTRAINTS = "(?:i|c|r|initial|chk|read)harm"
"""The options of `Opt` that tie the atoms to a geometry with springs."""
_BRACKETS = r"\((?:[^()]|\([^()]*\))*\)"
_KEYWORD = re.compile(
    rf"(?i)([a-z][\w+*-]*)(\s*=?\s*{_BRACKETS}|\s*=\s*(?:\d,|n,(?=n)|[^\s,/(]|{_BRACKETS})+)?"
)
_SOLVENT = re.compile(r"(?i)\bsolv[a-z]*\s*[=(]\s*((?:[\dn],(?=[\dn]))*[\w-]+)")
_EXCITED = "tda?|[ru]?cis|eom(?:-?ccsd)?|sac-?ci|zindo"
ORCA_OPT = r"(?:crude|sloppy|loose|normal|(?:very)?tight|interp|l-|c|z|gdiis-[cz]?)?opth?"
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
_ORCA_EXCITED = re.compile(r"%\s*(?:tddft|cis|rocis)\b(?![^%]*\biroot[\s=]+0\b)")


class Route(NamedTuple):
    text: str

    def find(self, keyword: str, option: str = "") -> re.Match[str] | None:
        """Find `opt=modred`, `opt(tight, modred)` or `opt=(modred)` alike. The keyword is a pattern
        for a whole word, and the option for the start of one."""
        for found in _KEYWORD.finditer(self.text):
            has_option = re.search(rf"(?i)(?<![a-z])(?:{option})", found[2] or "")
            if has_option and re.fullmatch(f"(?i){keyword}", found[1]):
                return found
        return None

    @property
    def moves_atoms(self) -> bool:
        """The compound methods optimise without being asked."""
        compound = r"(?:ro)?(?:g[1-4](?:mp2)?(?:b3)?|cbs-\w+|w1(?:u|bd|ro)?)"
        optimises = self.find(compound) and not self.find(compound, "sp|noopt")
        return bool(optimises or self.find(f"{OPT}|irc(?:max)?|admp|bomd"))

    @property
    def asks_for_constraints(self) -> bool:
        options = "(?:mod|add)red|(?:add|readall)?gic|modify"
        return bool(self.find(f"{OPT}|geom(?:etry)?", options)) or self.lists_atoms

    @property
    def lists_atoms(self) -> bool:
        return bool(self.find(f"{OPT}|geom(?:etry)?", "r(?:ea)?d(?:opt|freez)"))

    @property
    def job(self) -> StatedJob:
        return StatedJob(self._type(), self._solvent(), self._unsupported())

    def _type(self) -> JobType | None:
        if self.find(OPT, r"ts\b|qst|sad[a-z]*\W*[1-9]") or self.find("ircmax"):
            return JobType.TRANSITION_STATE
        if self.find(OPT, "conic|avoid"):
            return JobType.SURFACE_CROSSING
        return JobType.REACTION_PATH if self.find("irc") else None

    def _solvent(self) -> str | None:
        """Gaussian writes `SCRF=Check` into a later step's route, beside `GenChk`, in a gas too."""
        if not (scrf := self.find("scrf")) or self.find("genchk"):
            return None
        if named := _SOLVENT.search(scrf[0]):
            return named[1].lower()
        is_elsewhere = self.find("scrf", r"read\b|diel|ch[ek]|restart")
        return scrf[0].lower() if is_elsewhere else "water"

    def _unsupported(self) -> str | None:
        """An excitation at the ground state's geometry changes nothing here."""
        found = self.find("field|charge|massage") or self.find("guess", "mix|alter|permute|frag")
        if self.moves_atoms or self.find("freq(?:uency)?|force"):
            found = found or self.find(_EXCITED) or self.find("cas(?:scf)?", r"nroot\W*[2-9]")
        return found[0].lower() if found else None


class OrcaKeywords(NamedTuple):
    text: str
    """The text in lower case, without comments."""

    def find(self, keyword: str) -> str | None:
        """Find a word after `!` that matches this pattern, or such a `RunTyp`."""
        lines = re.findall(r"!(.*)", self.text) + re.findall(r"\bruntyp[\s=]+(\S+)", self.text)
        return next((w for w in " ".join(lines).split() if re.fullmatch(keyword, w)), None)

    def is_on(self, switch: str) -> bool:
        """Say whether the last value of this variable of a block is true, however that is spelt."""
        values = re.findall(rf"\b{switch}[\s=]+(\w+)", self.text)
        return bool(values) and values[-1] not in ("false", "off", "no", "0")

    @property
    def moves_atoms(self) -> bool:
        return bool(self._type() or self.find(rf"{ORCA_OPT}|\w+opt|geom|md|goat\S*"))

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
            found = found or _ORCA_EXCITED.search(self.text)
        return found[0] if found else None
