"""Every setting of a job, with its default and its unit, and the TOML files that hold them."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from importlib import resources
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from autobatch.errors import SettingsError


class Scaler(StrEnum):
    N_EDGES = "n_edges"
    N_ATOMS = "n_atoms"
    N_ATOMS_X_DENSITY = "n_atoms_x_density"


class Coordinates(StrEnum):
    AUTO = "auto"
    INTERNAL = "internal"
    CARTESIAN = "cartesian"


class Precision(StrEnum):
    AUTO = "auto"
    MIXED = "mixed"
    FLOAT32 = "float32"
    FLOAT64 = "float64"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to compute and how to batch it. `Settings.of` builds one and checks its values."""

    model: str = "orb-v3"
    weights: Path | None = None
    calculator: str | None = None
    """MODULE:CALLABLE, in place of the model."""
    d3: bool | None = None
    """None leaves it to the model's level of theory."""
    solvent: str | None = None
    """An implicit solvent; None is the gas phase."""
    charge: int | None = None
    """For structures that state none; None means 0."""
    spin: int | None = None
    """Multiplicity for structures that state none; None means the lowest."""
    fmax: float = 0.01
    """eV/Å."""
    max_steps: int | None = None
    """None means 250, or 1000 in Cartesians."""
    coordinates: Coordinates = Coordinates.AUTO
    trajectory: Path | None = None
    """The folder for each structure's path."""
    scales_with: Scaler = Scaler.N_EDGES
    max_atoms_per_pass: int = 250_000
    max_scaler: float | None = None
    """The batch budget in the scaler's unit; None probes for it."""
    memory_limit: int | None = None
    """Bytes for one batch; None means what is free."""
    device: str = "auto"
    precision: Precision = Precision.AUTO

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Settings from names and loose values. None stands for the default."""
        names = [f.name for f in fields(cls)]
        checked = {}
        for name, value in values.items():
            if name not in names:
                raise SettingsError(f"unknown setting {name!r}; {suggestion(name, names)}")
            try:
                if value is not None:
                    checked[name] = _CHECKS[name](value)
            except ValueError as error:
                raise SettingsError(f"{flag(name)} must be {error}, not {value!r}") from None
        if "calculator" in checked and (clash := sorted(checked.keys() & {"model", "weights"})):
            raise SettingsError(f"--calculator and {flag(clash[0])} exclude each other; give one")
        return cls(**checked)

    @classmethod
    def layered(cls, config: str | None, flags: Mapping[str, Any]) -> Self:
        """A preset or TOML file with `flags` laid over it."""
        given = {name: value for name, value in flags.items() if value is not None}
        base = read_config(config) if config is not None else {}
        if "calculator" in given:
            base |= {"model": None, "weights": None}
        if "model" in given:
            base |= {"calculator": None}
        return cls.of(base | given)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def presets() -> dict[str, Path]:
    folder = Path(str(resources.files("relax_configs")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_config(name_or_file: str) -> dict[str, Any]:
    """The settings in a preset or a TOML file, by their Python names."""
    path = presets().get(name_or_file, Path(name_or_file))
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        values = {key.replace("-", "_"): value for key, value in table.items()}
        Settings.of(values)
    except FileNotFoundError:
        known = ", ".join(presets())
        raise SettingsError(f"{path}: no such file or preset; the presets are {known}") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if "weights" in values:
        values["weights"] = path.parent / _path(values["weights"])
    return values


# Each check returns the value in its final type, or raises what it should have been.


def _matching(pattern: str, wanted: str) -> Any:
    def check(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(wanted)
        return value

    return check


def _whole(least: int | None = None) -> Any:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ValueError("a whole number")
        if least is not None and int(value) < least:
            raise ValueError(f"{least} or more")
        return int(value)

    return check


def _member(choices: type[StrEnum]) -> Any:
    def check(value: Any) -> StrEnum:
        if value not in list(choices):
            raise ValueError(f"one of {', '.join(choices)}")
        return choices(value)

    return check


def _positive(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError("a positive number")
    return float(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("the name of a file")
    return Path(value).expanduser()


def _size(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        number, prefix, binary = match.groups()
        power = " kmgt".index(prefix or " ")
        size = int(float(number) * (1024 if binary else 1000) ** power)
        # A bare 8 means gigabytes to its author, never eight bytes.
        if size >= (1 if prefix else 2**20):
            return size
    raise ValueError("a size with its unit, such as 8GiB or 500MB")


_CHECKS = {
    "model": _matching(r".+", "the name of a model"),
    "weights": _path,
    "calculator": _matching(r"\w[\w.]*:\w[\w.]*", "MODULE:CALLABLE, such as my_dft:calculator"),
    "d3": _switch,
    "solvent": _matching(r".+", "the name of a solvent"),
    "trajectory": _path,
    "charge": _whole(),
    "spin": _whole(1),
    "fmax": _positive,
    "max_steps": _whole(0),
    "coordinates": _member(Coordinates),
    "scales_with": _member(Scaler),
    "max_atoms_per_pass": _whole(1),
    "max_scaler": _positive,
    "memory_limit": _size,
    "device": _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu or cuda:N"),
    "precision": _member(Precision),
}
