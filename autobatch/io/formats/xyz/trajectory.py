"""The path of one structure, as an extended XYZ file with a frame for each evaluation."""

from dataclasses import replace
from pathlib import Path

from autobatch.core.provenance import Provenance
from autobatch.core.result_keys import INDEX, JOB, MODEL
from autobatch.core.results import Record
from autobatch.io.files.atomic import replacing
from autobatch.io.formats import xyz


def write_trajectory(folder: Path, label: str, record: Record, job: Provenance) -> None:
    """As LABEL.INDEX.xyz. A structure that was never evaluated has no path, and gets no file."""
    if not (path := record.outcome.path):
        return
    structure = replace(record.structure, data={})
    keys = {"charge": structure.charge, "spin": structure.spin, INDEX: structure.index}
    info = structure.info | keys | {MODEL: job.model, JOB: str(job)}
    frames = (
        xyz.format_geometry(structure, info | {"energy": energy}, positions, cell, forces)
        for positions, cell, energy, forces in path
    )
    with replacing(folder / f"{label}.{structure.index}.xyz") as partial:
        partial.write_text("".join(frames), encoding="utf-8", newline="\n")
