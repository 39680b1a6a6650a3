"""The energy profiles among results, for the terminal, the figure and the page."""

import math
import re
from collections import Counter
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from autobatch.chem.constraints.internal_coordinates import KINDS
from autobatch.chem.names import atom_label, formula_with_state, name_of
from autobatch.chem.units import KCAL
from autobatch.core import result_keys as key
from autobatch.core.errors import InputError, OutputError, ordinal, some
from autobatch.core.flags import SCAN_JUMP
from autobatch.core.results import Record
from autobatch.core.validators import frozen_in

MAX_TICKS = 6
MAX_PLOTTED_PROFILES = {".svg": 60, ".png": 60, ".pdf": 1200}
"""Only a PDF has pages."""
CREATOR = "relax scan, figure"
"""The mark in a figure's metadata by which it is known again."""
_AS_WRITTEN = re.compile(rb'%PDF|\x89PNG|<\?xml version="1.0" encoding="utf-8" [^>]*>\n<!DOCTYPE')
"""A drawing program keeps an SVG's metadata, but writes a header of its own."""


class ProfilePoint(NamedTuple):
    value: float
    """Å or degrees."""
    energy: float
    """kcal/mol above the lowest; NaN where there is none."""
    cautions: tuple[str, ...]
    """Its status unless it converged, and the flags that not all points have."""


class Profile:
    def __init__(self, first: Record) -> None:
        structure, keys = first.structure, first.outcome.keys
        ((numbers, _),) = frozen_in(keys[key.SCAN])
        self.atoms, self.kind = [number - 1 for number in numbers], KINDS[len(numbers)]
        self.formula = formula_with_state(structure)
        place = f"{ordinal(int(keys.get(key.PARENT, 0)) + 1)} structure"
        self.name = name_of(structure) or f"{self.formula}, {place}"
        self.full_name = f"{name_of(structure) or self.formula}, {keys.get(key.SMILES) or place}"
        """The name for when another profile has the same name and atoms."""
        self.model = str(keys.get(key.MODEL))
        self.label = "–".join(atom_label(structure.numbers, a) for a in self.atoms)
        self.drawn = first
        """A point that is still the input's molecule, if any is."""
        self.is_lower_bound = False
        """Whether the barrier is higher than the profile shows."""
        self._found: list[tuple[float, float, tuple[str, ...]]] = []

    def add(self, record: Record) -> None:
        outcome = record.outcome
        if not math.isfinite(value := float(outcome.keys[key.SCAN_VALUE])):
            raise ValueError(value)
        is_on_grid = outcome.status.is_success or key.RELATIVE_ENERGY in outcome.keys
        energy = outcome.energy if is_on_grid else None
        status = () if outcome.status.is_success else (outcome.status.value,)
        self._found.append((value, math.nan if energy is None else energy, status + record.flags))
        self.is_lower_bound |= bool(outcome.keys.get(key.LOWER_BOUND)) or SCAN_JUMP in record.flags
        if outcome.status.is_success and key.CHANGES not in outcome.keys:
            self.drawn = record

    @property
    def flags(self) -> list[str]:
        lists = [cautions for *_, cautions in self._found]
        return [flag for flag in lists[0] if all(flag in each for each in lists)]

    @property
    def points(self) -> list[ProfilePoint]:
        lowest = min((e for _, e, _ in self._found if not math.isnan(e)), default=0.0)
        shared = set(self.flags)
        return [
            ProfilePoint(value, (energy - lowest) / KCAL, tuple(c for c in own if c not in shared))
            for value, energy, own in sorted(self._found, key=lambda found: found[0])
        ]

    @property
    def curve(self) -> list[ProfilePoint]:
        """A full turn ends with its first point again."""
        first, *_ = points = self.points
        if len(self.atoms) < 4 or len(points) < 2:
            return points
        gap, step = first.value + 360 - points[-1].value, points[1].value - first.value
        is_full_turn = 1e-6 < gap < step + 1e-6
        return [*points, first._replace(value=first.value + 360)] if is_full_turn else points

    @property
    def links(self) -> list[tuple[ProfilePoint, ProfilePoint, bool]]:
        """The neighbours that both have an energy, and whether there is a jump between them."""
        return [
            (one, other, SCAN_JUMP in one.cautions and SCAN_JUMP in other.cautions)
            for one, other in pairwise(self.curve)
            if not math.isnan(one.energy + other.energy)
        ]

    @property
    def extremes(self) -> tuple[ProfilePoint, ProfilePoint] | None:
        """The first of the lowest and of the highest, to the digits that are shown."""
        if not (known := [point for point in self.points if not math.isnan(point.energy)]):
            return None
        lowest, highest = (f(known, key=lambda point: round(point.energy, 2)) for f in (min, max))
        return lowest, highest

    @property
    def height(self) -> float:
        """kcal/mol. At least 1, so that noise is drawn as noise."""
        return max(1.0, self.extremes[1].energy if self.extremes else 0.0)

    @property
    def stated_height(self) -> str:
        """Its height as text: `12.30`, or `≥12.30` for a lower bound."""
        if not (extremes := self.extremes):
            return ""
        return f"{'≥' if self.is_lower_bound else ''}{extremes[1].energy:.2f}"

    @property
    def ticks(self) -> list[float]:
        curve = self.curve
        return [point.value for point in curve[:: math.ceil((len(curve) - 1) / MAX_TICKS) or 1]]

    @property
    def cautions(self) -> list[str]:
        """Its flags and where they stand, as in `scan_jump at 90°, 105°`."""
        places: dict[str, list[str]] = {}
        for point in self.points:
            for caution in point.cautions:
                places.setdefault(caution, []).append(self.kind.shown(point.value))
        return self.flags + [f"{caution} at {some(at, 4)}" for caution, at in places.items()]


class Profiles:
    """Counts every profile, and holds the first few."""

    def __init__(self, most: int) -> None:
        self._most, self._profiles = most, dict[tuple[Path, *tuple[object, ...]], Profile | None]()

    def add(self, source: Path, record: Record) -> None:
        """A scan that was refused has no points."""
        if key.SCAN_VALUE not in (keys := record.outcome.keys):
            return
        try:
            molecule = keys.get(key.PARENT), keys.get(key.SMILES)
            name = source, molecule, str(keys[key.SCAN]), keys.get(key.JOB)
            if name not in self._profiles:
                self._profiles[name] = Profile(record) if self.count < self._most else None
            if profile := self._profiles[name]:
                profile.add(record)
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"{source}: the keys of its scan are damaged") from None

    @property
    def count(self) -> int:
        return len(self._profiles)

    @cached_property
    def shown(self) -> list[Profile]:
        """Namesakes get their full names, and their files' if there are several."""
        found = [(source, profile) for (source, *_), profile in self._profiles.items() if profile]
        names = Counter((profile.name, profile.label) for _, profile in found)
        files = {source for source, _ in found}
        for source, profile in found:
            if names[profile.name, profile.label] > 1:
                profile.name = profile.full_name + (f" of {source.name}" if len(files) > 1 else "")
        return [profile for _, profile in found]


def check_plot_format(path: Path) -> None:
    if path.suffix.lower() not in MAX_PLOTTED_PROFILES:
        raise OutputError(
            f"{path}: the name of --plot must end in {', '.join(MAX_PLOTTED_PROFILES)}"
        )


def is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(100)
        return bool(_AS_WRITTEN.match(start)) and CREATOR.encode() in start + file.read(2**28)
