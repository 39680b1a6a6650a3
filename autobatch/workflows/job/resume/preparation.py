"""What a job makes of its inputs before the engine gets them. Stored work is compared with that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from autobatch.core.settings import Settings
from autobatch.core.start import Start
from autobatch.core.structures import Floats, Structure
from autobatch.core.study import Method, Study, Unsuitable

if TYPE_CHECKING:
    from autobatch.chem.checks.scope import ModelScope


@dataclass(frozen=True)
class Preparation:
    """The checks are imported late, since a job that is up to date does without them."""

    model: "ModelScope"
    settings: Settings
    method: Method | None

    def inputs(self, structures: Iterable[Structure]) -> Iterable[Structure]:
        """Check them if they are to be relaxed. A study takes its input as it is read."""
        from autobatch.chem.checks.inputs import checked

        return structures if self.method else checked(structures, self.model, self.settings)

    def studies(self, subject: Structure) -> dict[int, Study]:
        try:
            return dict(enumerate(self.method.studies(subject))) if self.method else {}
        except Unsuitable:
            return {}

    def start(self, study: Study, positions: Floats) -> Structure:
        """The study's molecule at this geometry, as the checks leave it."""
        from autobatch.workflows.job.checks import checked_starts

        start = Start(replace(study.molecule, positions=positions))
        return checked_starts([start], self.model, self.settings)[0].structure
