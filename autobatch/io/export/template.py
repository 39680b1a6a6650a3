"""The template of an input: one of ours, or the user's, which runs in Jinja's sandbox."""

import importlib.resources
import traceback
from pathlib import Path
from typing import Self

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from autobatch.core.errors import InputError, one_line
from autobatch.io.export import SUFFIXES, ExportFormat
from autobatch.io.export.variables import TemplateVariables
from autobatch.io.files.text import open_text
from autobatch.io.inputs import reading, regular

LARGEST = 10**7
"""Bytes, which leaves room for a basis set."""
_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2", ".tpl", ".tmpl", ".template")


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
        if next(
            tree.find_all((nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)), None
        ):
            raise InputError(f"{origin}: a template cannot read other files; paste them in")
        if not self.uses("atoms"):
            raise InputError(f"{origin}: this template never uses the variable atoms")
        self._names |= {node.attr for node in tree.find_all(nodes.Getattr)}

    @classmethod
    def built_in(cls, format: ExportFormat) -> Self:
        file = importlib.resources.files("autobatch.io.export") / f"templates/{format}.j2"
        text = file.read_text(encoding="utf-8")
        return cls(text, f"--format {format}", SUFFIXES[format], is_ours=True)

    @classmethod
    def read(cls, path: Path, format: ExportFormat | None) -> Self:
        """Without a format, `psi4.in.j2` and `psi4.in` both give files that end in `.in`."""
        own = Path(path.stem).suffix if path.suffix.lower() in _JINJA_SUFFIXES else path.suffix
        with reading(path):
            if regular(path).st_size > LARGEST:
                raise InputError(f"{path}: a template may have {LARGEST // 10**6} MB at most")
            with open_text(path) as pieces:
                text = "".join(pieces)
        return cls(text, str(path), SUFFIXES[format] if format else own or ".inp")

    def uses(self, *names: str) -> bool:
        """Any of these variables or attributes."""
        return not self._names.isdisjoint(names)

    def render(self, variables: TemplateVariables) -> str:
        try:
            return self._template.render(variables._asdict())
        except Exception as error:  # a template can raise anything that an expression can
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == "<template>"]
            cause = error.message if isinstance(error, jinja2.TemplateError) else one_line(error)
            place = self.origin + "".join(lines[-1:])
            raise InputError(f"{place}: {cause}, for {variables.title}") from None
