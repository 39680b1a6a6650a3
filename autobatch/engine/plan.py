"""What one input needs of an engine: its structures checked and sized, and their batch budget."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, cast

import numpy as np

from autobatch.batching.budget import Budget, SerialBudget
from autobatch.batching.kinds import Candidate, Kind
from autobatch.batching.probe import Probe
from autobatch.batching.store import ProbeStore
from autobatch.chem.checks.electronic_state import complete_state, unseen_state
from autobatch.chem.checks.inputs import checked
from autobatch.core.events import Event, Notice, Waiting
from autobatch.core.settings import Coordinates, Settings
from autobatch.core.structures import MOLBLOCK, Floats, Structure, in_passes
from autobatch.engine.findings import Findings
from autobatch.engine.protocol import Engine, Work
from autobatch.potentials.models import Model


class Plan:
    """Gathered pass by pass, in memory that does not grow with the input."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.kinds = {False: Kind("molecules"), True: Kind("periodic")}
        self.structures = self.atoms = self.passes = 0
        self.is_complete = True
        """False if more structures may come after the engine has prepared."""
        self.scaler_total = 0.0
        self.findings = Findings(model, settings)
        self.finished_before: list[Structure] = []
        """Any that an earlier run relaxed, as proof of what the potential can do."""
        self.budget = Budget() if model.batched else SerialBudget()
        self.probes: list[Probe] = []
        self.recalled: list[Probe] = []
        """Earlier jobs' probes, where they spared this one a probe."""
        self.stored: dict[bool, ProbeStore] = {}
        """Where each kind's probes are kept. The engine that prepares fills these four."""
        self._told: set[str] = set()

    def checked(self, structures: Iterable[Structure]) -> Iterator[Structure]:
        return checked(structures, self.model, self.settings)

    def foresee(self, subjects: Iterable[Structure]) -> Iterator[Event]:
        """Count the inputs of a search or a scan whose charge or spin the model cannot see."""
        from autobatch.chem.graph.drawings import parse_smiles  # RDKit, which `run` does without
        from autobatch.chem.graph.rdkit_atoms import numbers_of

        if self.model.sees_charge or self.settings.ignore_charge:
            return
        yield Waiting("Reading the charges and spins")
        for subject in subjects:
            if subject.smiles and MOLBLOCK in subject.data:  # a drawing lacks its hydrogens
                subject.numbers = numbers_of(parse_smiles(subject.smiles))
            if subject.smiles:  # its search states the multiplicity of its starts
                complete_state(subject, self.settings)
            elif subject.rejection is not None:
                continue
            subject.rejection = unseen_state(subject, self.model, self.settings)
            if subject.rejection is not None:
                self.findings.add(subject)
        yield from self.notices()

    def survey(
        self, structures: Iterable[Structure], engine: Engine
    ) -> Iterator[tuple[list[Structure], Floats]]:
        """Read, check and size the structures, one bounded pass at a time, with their costs."""
        passes = in_passes(self.checked(structures), self.settings.max_atoms_per_pass)
        while True:
            with engine.host_meter.span("read"):
                found = next(passes, None)
            if found is None:
                return
            self.passes += 1
            # Each round of a study is a pass, and there may be millions.
            name = f"pass {self.passes}" if self.is_complete else "passes"
            with engine.meter.span("scale"), engine.meter.span(name):
                costs = self._add(found, engine)
            yield found, costs

    def stream(self, structures: Iterable[Structure | None], engine: Engine) -> Iterator[Event]:
        """Relax what can be read only once, surveying a pass ahead."""
        self.is_complete = False
        yield from engine.prepare(self)
        news: list[Event] = []

        def work() -> Work:
            for first in (queue := iter(structures)):
                if first is None:
                    yield None
                    continue
                ready = chain([first], iter(queue.__next__, None))  # until it waits, or ends
                for found, costs in self.survey(cast(Iterator[Structure], ready), engine):
                    news.extend([*self.notices(), *engine.prepare(self)])
                    yield from map(Candidate, found, costs.tolist())

        for event in engine.relax(self, work()):
            yield from (*news, event)
            news.clear()

    def _add(self, structures: list[Structure], engine: Engine) -> Floats:
        """Returns their costs, 0 for the rejected."""
        self.structures += len(structures)
        for structure in structures:
            self.atoms += len(structure)
            self.findings.add(structure)
        costs = np.zeros(len(structures))
        if sound := [structure for structure in structures if structure.rejection is None]:
            scalers, found = engine.size(sound, self.settings)
            self.scaler_total += float(scalers.sum())
            costs[[s.rejection is None for s in structures]] = found
            candidates = list(map(Candidate, sound, found.tolist()))
            for periodic, kind in self.kinds.items():
                kind.add([c for c in candidates if c.structure.periodic == periodic])
        return costs

    def typical_evaluations(self) -> float:
        kinds = self.kinds.values()
        total = sum(kind.count * kind.typical_evaluations(self.settings) for kind in kinds)
        return total / max(sum(kind.count for kind in kinds), 1)

    def statistics(self) -> dict[str, Any]:
        """Under the keys of the JSON report."""
        total = int(self.scaler_total) if self.scaler_total.is_integer() else self.scaler_total
        scalers = {"name": self.settings.scales_with.value, "total": total, "passes": self.passes}
        return {"atoms": self.atoms, "scalers": scalers}

    def notices(self) -> Iterator[Notice]:
        """What the user should know of the passes so far, each matter once."""
        matters, settings = dict(self.findings.matters()), self.settings
        plain = not (settings.relax_cell or settings.ensure_minimum or settings.thermo)
        if self.kinds[True].count and plain and settings.coordinates is Coordinates.INTERNAL:
            text = "free atoms in a fixed cell relax in Cartesians, whatever --coordinates says"
            matters["coordinates"] = Notice(text)
        if settings.thermo and self.model.solvent:
            text = "the solvent's surface grid makes free energies uncertain by about 0.2 kcal/mol"
            matters["solvent"] = Notice(text, warning=False)
        yield from (notice for matter, notice in matters.items() if matter not in self._told)
        self._told.update(matters)
