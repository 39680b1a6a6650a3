"""Rejecting a structure whose input asks for another job than the one that would be run."""

import re

from autobatch.core.errors import SettingsError
from autobatch.core.result_keys import PREVIOUS_ENERGY
from autobatch.core.settings import Settings
from autobatch.core.structures import Structure
from autobatch.io.keys.stated_job import STATED_KEYS, StatedJob
from autobatch.potentials.solvents import solvent_named


def with_job_checked(structure: Structure, settings: Settings) -> Structure:
    """Drop the statements that the settings overrule, and reject it if another is not met."""
    if structure.info.keys().isdisjoint(STATED_KEYS):
        return structure
    stated = StatedJob.from_keys(structure.info)
    kept = StatedJob(solvent=stated.solvent) if settings.ignore_job else stated
    if settings.solvent or settings.no_solvent:
        kept = kept._replace(solvent=None)
    for key in stated.as_keys().keys() - kept.as_keys().keys():
        del structure.info[key]
    reason = _obstacle(kept, settings, is_result=PREVIOUS_ENERGY in structure.info)
    if reason and (structure.smiles or not structure.rejection):
        structure.smiles, structure.rejection = None, reason
    return structure


def _obstacle(job: StatedJob, settings: Settings, is_result: bool) -> str | None:
    moves = not settings.keeps_geometry
    if job.unsupported:
        return (
            f"its input has a setting that no model here can honour ({job.unsupported}); "
            "remove it there, or go without it by --ignore-job"
        )
    if job.type and moves:
        return (
            f"its input is for a {job.type.replace('_', ' ')}, which relaxing would lose; keep "
            "the geometry with --single-point, or for frequencies with --max-steps 0 --thermo and "
            "an --fmax above its forces, or go down to a minimum with --ignore-job"
        )
    # A result's energy in the gas phase, at the same geometry, gives its solvation energy.
    if job.solvent and (moves or settings.thermo or not is_result):
        return (
            f"its input is in a solvent ({job.solvent}); give --solvent {_option_for(job.solvent)}"
            ", or --no-solvent for the gas phase"
        )
    return None


def _option_for(solvent: str) -> str:
    try:
        return solvent_named(re.sub(r"^[\dn,]+-", "", solvent))
    except SettingsError:
        return "with the most similar one that it offers"
