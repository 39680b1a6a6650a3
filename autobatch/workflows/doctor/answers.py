"""The checkpoint and the model, against their maker's digests and energies."""

from autobatch.core.errors import ModelError, one_line
from autobatch.core.events import Stage, Waiting
from autobatch.core.provenance import sha256_of
from autobatch.device.batch import Batch
from autobatch.engine.local import LocalEngine
from autobatch.potentials.entry import Download, Packaged
from autobatch.potentials.models import MODELS
from autobatch.potentials.terms import Sum
from autobatch.potentials.weights import locate
from autobatch.workflows.doctor.rows import Failed, Skipped, verify
from autobatch.workflows.doctor.subject import Subject, batch_of, specimen

TOLERANCES = {"energy": (1e-3, "eV"), "force": (1e-3, "eV/Å"), "stress": (1e-4, "eV/Å³")}
"""They are ten times orb-models' own, which are for one CPU and one code."""


def weights(subject: Subject) -> Stage[str]:
    subject.model = yield from locate(subject.model, subject.settings)
    if (path := subject.model.weights) is None:
        raise Skipped(f"{subject.model.name} has no checkpoint")
    subject.sha256 = sha256_of(path)
    subject.facts["weights"] = {"path": str(path), "sha256": subject.sha256}
    return f"{path.name}, {path.stat().st_size / 1e6:.1f} MB"


def model(subject: Subject) -> Stage[str]:
    yield Waiting(f"Loading {subject.model.label}, which takes longest the first time")
    failed = {}
    for name, structure in subject.covered("ethanol", "rattled copper").items():
        batch, potential = Batch.of([structure], subject.device), subject.loaded.potential
        try:
            verify(bool(potential(batch).forces.isfinite().all()), "its forces are not finite")
            subject.evaluates.append(name)
        except Exception as error:
            failed[name] = one_line(error)
    # A calculator may well be for molecules alone, or for crystals.
    if failed and (subject.model.batched or not subject.evaluates):
        raise Failed("; ".join(f"{name}: {reason}" for name, reason in failed.items()))
    loaded = subject.loaded
    precision = loaded.precision.value if subject.model.batched else None
    subject.facts |= {"device": str(subject.device), "code": loaded.code, "precision": precision}
    how = f" in {precision}" if precision else ""
    done = " and ".join(subject.evaluates)
    refused = "".join(f", but not {name}" for name in failed)
    return f"{subject.model.label}{how} on {subject.device} evaluates {done}{refused}"


def digest(subject: Subject) -> str:
    """The known energies outrank a digest, since those recorded for ORB are unconfirmed."""
    found, wanted = subject.sha256, subject.model.sha256
    if found is None:
        raise Skipped(f"{subject.model.name} has no checkpoint")
    if found == wanted:
        return f"SHA-256 {found[:12]} is the published file's"
    for other in MODELS.values():
        if other.sha256 == found:
            raise Failed(f"this is the checkpoint of {other.name}", f"give --model {other.name}")
    if wanted is None:
        raise Skipped(f"SHA-256 {found[:12]}; none is on record for {subject.model.name}")
    differs = f"SHA-256 {found[:12]} is not the {wanted[:12]} on record"
    if _gives_known_energies(subject):
        raise Skipped(f"{differs}, but the known energies hold, and they count for more")
    if not _meant_as_published(subject):
        raise Skipped(f"{differs}, as expected of fine-tuned --weights")
    doubt = "" if subject.model.answers else "; if that changes nothing, the record may be wrong"
    raise Failed(differs, _fetch_again(subject) + doubt)


def known_energies(subject: Subject) -> str:
    model = subject.model
    if not model.answers or model.solvent:
        raise Skipped(f"none are on record for {model.label if model.solvent else model.name}")
    if not _meant_as_published(subject) and not _gives_known_energies(subject):
        raise Skipped("these --weights are not the published ones, whose energies are known")
    sound_file = subject.sha256 == model.sha256 or _gives_known_energies(subject)
    return verify(
        *_against_the_maker(subject.engine), None if sound_file else _fetch_again(subject)
    )


def _meant_as_published(subject: Subject) -> bool:
    """Only a file of the user's, under a name of the user's, is taken to be fine-tuned."""
    given, source = subject.settings.weights, subject.model.checkpoint
    if given is None or subject.sha256 == subject.model.sha256:
        return True
    return isinstance(source, Download) and source.url.endswith(f"/{given.name}")


def _fetch_again(subject: Subject) -> str:
    match subject.model.checkpoint:
        case Packaged() if extra := subject.model.extra:
            return f"pip install --force-reinstall --no-deps {extra.package}"
        case Download(url) if subject.settings.weights:
            return f"fetch {url} again; if the file is fine-tuned, rename it"
    return f"delete {subject.model.weights}, so that it is downloaded again"


def _gives_known_energies(subject: Subject) -> bool:
    """This asks the CPU, so that a fault of the card cannot pass for another checkpoint."""
    try:
        return bool(subject.model.answers) and _against_the_maker(subject.host)[0]
    except ModelError:  # it does not load, which is another row's finding
        return False


def _against_the_maker(engine: LocalEngine) -> tuple[bool, str]:
    """Say whether every answer is met, and either how closely or what is off."""
    assert engine.loaded
    whole, met, off = engine.loaded.potential, [], []
    bare = whole.base if isinstance(whole, Sum) else whole
    for name, energy, force, stress in engine.model.answers:
        if set(specimen(name).numbers) - engine.model.elements:
            return False, "it lacks elements that the published model has"
        found = bare(batch_of([name], engine.device, stress=stress is not None))
        gaps = {"energy": abs(float(found.energies[0]) - energy)}
        if force is not None:
            gaps["force"] = float((found.forces[0] - found.forces.new_tensor(force)).abs().max())
        if stress is not None and found.stresses is not None:
            gaps["stress"] = abs(float(found.stresses[0, 0, 0]) - stress)
        met.append(f"{name} within {gaps['energy']:.0e} eV")
        for what, gap in gaps.items():
            tolerance, unit = TOLERANCES[what]
            if not gap <= tolerance:
                off.append(f"the {what} of {name} is off by {gap:.2g} {unit}")
    return not off, "; ".join(off) or ", ".join(met)
