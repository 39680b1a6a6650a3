"""The template of an input, and its variables. Atoms count from 1, and lengths are in Å."""

import math
import traceback
from pathlib import Path
from typing import Any, NamedTuple, Self

import jinja2
import numpy as np
from ase.data import chemical_symbols
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from autobatch.chem.checks.electronic_state import lowest_spin
from autobatch.chem.constraints.held import constrained
from autobatch.chem.elements import mass_numbers
from autobatch.chem.names import formula_of, name_of, on_one_line
from autobatch.core.errors import InputError, one_line
from autobatch.core.provenance import ANY_JOB, solvent_in
from autobatch.core.result_keys import MODEL
from autobatch.core.results import Record
from autobatch.core.structures import FixedInternal
from autobatch.io.export import SUFFIXES, ExportFormat
from autobatch.io.files.text import read_text
from autobatch.io.inputs import reading, regular
from autobatch.io.keys.conventions import portable_data
from autobatch.io.keys.stated_job import JobType, StatedJob

MAX_TEMPLATE_BYTES = 10**7
"""The limit leaves room for a basis set."""
_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2", ".tpl", ".tmpl", ".template")


class ExportedAtom(NamedTuple):
    symbol: str
    number: int
    x: float
    y: float
    z: float
    mass: float
    isotope: int
    """Its mass number, or 0 for the element as it occurs in nature."""

    @property
    def xyz(self) -> str:
        return f"{self.x:15.8f} {self.y:15.8f} {self.z:15.8f}"


class ExportedInternal(NamedTuple):
    kind: str
    """Both ORCA and Gaussian call a distance B, an angle A and a dihedral D."""
    atoms: list[int]
    value: float

    @classmethod
    def of(cls, held: FixedInternal) -> Self:
        value = held.value if len(held.atoms) == 2 else math.degrees(held.value)
        return cls("BAD"[len(held.atoms) - 2], [atom + 1 for atom in held.atoms], value)


class TemplateVariables(NamedTuple):
    """The variables of one result, each of which docs/export.md describes."""

    title: str
    name: str
    formula: str
    charge: int
    multiplicity: int
    keywords: str
    solvent: str
    transition_state: bool
    atoms: list[ExportedAtom]
    frozen_atoms: list[int]
    frozen_axes: list[tuple[int, str]]
    frozen_internals: list[ExportedInternal]
    cell: list[list[float]]
    pbc: list[bool]
    keys: dict[str, Any]

    @classmethod
    def of(cls, record: Record, title: str, keywords: str, with_solvent: bool) -> Self:
        structure = constrained(record.structure)
        fixed = np.zeros((0, 3), bool) if structure.fixed is None else structure.fixed
        whole = fixed.all(axis=1)
        axes = np.argwhere(fixed & ~whole[:, None]).tolist()
        numbers, positions = structure.numbers.tolist(), record.positions.tolist()
        masses, isotopes = structure.masses.tolist(), mass_numbers(structure).tolist()
        rows = zip(numbers, positions, masses, isotopes, strict=True)
        keys = portable_data(structure) | record.info(ANY_JOB)
        solvent = solvent_in(keys.get(MODEL)) or StatedJob.from_keys(keys).solvent
        return cls(
            title=title,
            name=on_one_line(name_of(structure)) or formula_of(structure),
            formula=formula_of(structure),
            charge=structure.charge or 0,
            multiplicity=structure.spin or lowest_spin(structure),
            keywords=keywords,
            solvent=on_one_line(solvent) if solvent and with_solvent else "",
            transition_state=StatedJob.from_keys(keys).type is JobType.TRANSITION_STATE,
            atoms=[
                ExportedAtom(chemical_symbols[n], n, x, y, z, m, i) for n, (x, y, z), m, i in rows
            ],
            frozen_atoms=(np.flatnonzero(whole) + 1).tolist(),
            frozen_axes=[(atom + 1, "xyz"[axis]) for atom, axis in axes],
            frozen_internals=[ExportedInternal.of(held) for held in structure.fixed_internals],
            cell=record.cell.tolist() if structure.periodic else [],
            pbc=structure.pbc.tolist(),
            keys=_on_one_line(keys | {"energy": record.outcome.energy}),
        )


def _on_one_line(value: Any) -> Any:
    """Put all text on one line, so that no key can add a line to an input."""
    if isinstance(value, dict):
        return {_on_one_line(name): _on_one_line(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        return [_on_one_line(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return on_one_line(value) if isinstance(value, str) else value


class InputTemplate:
    def __init__(self, text: str, origin: str, suffix: str, is_ours: bool = False) -> None:
        self.text, self.origin, self.suffix, self.is_ours = text, origin, suffix, is_ours
        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        try:
            tree = environment.parse(text)
            self._names = meta.find_undeclared_variables(tree)
            self._template = environment.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{origin}:{error.lineno}: {error.message}") from None
        # Jinja counts a name as undeclared if it is set only under a condition.
        own = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "store"}
        if unknown := sorted(self._names - own - set(TemplateVariables._fields)):
            known = ", ".join(TemplateVariables._fields)
            raise InputError(f"{origin}: {unknown[0]} is no variable; there are {known}")
        if any(tree.find_all((nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport))):
            raise InputError(f"{origin}: a template cannot read other files; paste them in")
        if not self.uses("atoms"):
            raise InputError(f"{origin}: this template never uses the variable atoms")
        self._names |= {node.attr for node in tree.find_all(nodes.Getattr)}

    @classmethod
    def built_in(cls, format: ExportFormat) -> Self:
        text = (Path(__file__).parent / f"templates/{format}.j2").read_text(encoding="utf-8")
        return cls(text, f"--format {format}", SUFFIXES[format], is_ours=True)

    @classmethod
    def read(cls, path: Path, format: ExportFormat | None) -> Self:
        """Without a format, `psi4.in.j2` and `psi4.in` both give files that end in `.in`."""
        own = Path(path.stem).suffix if path.suffix.lower() in _JINJA_SUFFIXES else path.suffix
        with reading(path):
            if regular(path).st_size > MAX_TEMPLATE_BYTES:
                limit = f"{MAX_TEMPLATE_BYTES // 10**6} MB"
                raise InputError(f"{path}: a template may have {limit} at most")
            text = "".join(read_text(path))
        return cls(text, str(path), SUFFIXES[format] if format else own or ".inp")

    def uses(self, *names: str) -> bool:
        return not self._names.isdisjoint(names)

    def leaves_out(self, given: TemplateVariables) -> list[str]:
        """List what makes a result more than a free, neutral singlet, and has no place here."""
        facts = [
            ("charge", given.charge, ["charge"]),
            ("multiplicity", given.multiplicity != 1, ["multiplicity"]),
            ("isotopes", any(atom.isotope for atom in given.atoms), ["isotope", "mass"]),
            ("frozen atoms", given.frozen_atoms, ["frozen_atoms"]),
            ("atoms frozen along some axes", given.frozen_axes, ["frozen_axes"]),
            ("frozen distances, angles or dihedrals", given.frozen_internals, ["frozen_internals"]),
        ]
        return [what for what, applies, names in facts if applies and not self.uses(*names)]

    def render(self, variables: TemplateVariables) -> str:
        try:
            return self._template.render(variables._asdict())
        except Exception as error:  # a template can raise anything that an expression can
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == "<template>"]
            cause = error.message if isinstance(error, jinja2.TemplateError) else one_line(error)
            place = self.origin + "".join(lines[-1:])
            raise InputError(f"{place}: {cause}, for {variables.title}") from None
