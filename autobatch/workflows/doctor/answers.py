"""The checkpoint, the model, edge counts and D3, each against a reference from elsewhere."""

from pkgutil import resolve_name

import torch
from ase.neighborlist import neighbor_list

from autobatch.core.batch import Batch, Prediction
from autobatch.core.errors import ModelError
from autobatch.core.events import Stage, Waiting
from autobatch.core.provenance import sha256_of
from autobatch.device.cards import CPU
from autobatch.device.neighbours import count_edges
from autobatch.engine.local import LocalEngine
from autobatch.potentials.d3 import D3
from autobatch.potentials.loading import trial_batch
from autobatch.potentials.models import AGREEMENT, MODELS, Answer, Download, Packaged
from autobatch.potentials.terms import Sum, Term
from autobatch.potentials.weights import locate
from autobatch.workflows.doctor.rows import Failed, Skipped, verify
from autobatch.workflows.doctor.specimens import batch_of, specimen, structures
from autobatch.workflows.doctor.subject import Subject

PAIR = ("ethanol", "rattled copper")
"""A molecule and a crystal."""

type Deviations = tuple[float, float, float]
"""Of an energy, a force and a stress."""

KNOWN = (1e-3, 1e-3, 1e-4)
"""eV, eV/Å and eV/Å³. Ten times orb-models' own bounds, which are for one CPU and one code."""
D3_ANSWERS = {
    Answer("ethanol", -0.1158746, (-0.0041771, 0.0017905, 0.0)): (1e-5, 1e-5, 0.0),
    Answer("rattled copper", -2.405699, (-0.0022778, -0.0010284, 0.0030455), 0.0534388): (
        0.01,
        1e-4,
        2e-4,
    ),
}
"""From the dftd3 package, with their bounds. Our cutoff leaves out 2 meV of each copper atom."""


def weights(subject: Subject) -> Stage[str]:
    subject.model = yield from locate(subject.model, subject.settings)
    if (path := subject.model.weights) is None:
        raise Skipped(f"{subject.model.name} has no checkpoint")
    subject.sha256 = sha256_of(path)
    subject.facts["weights"] = {"path": str(path), "sha256": subject.sha256}
    return f"{path.name}, {path.stat().st_size / 1e6:.1f} MB"


def model(subject: Subject) -> Stage[str]:
    yield Waiting(f"Loading {subject.model.label}, which takes longest the first time")
    # A quantum-chemical method for molecules would take long over a metal.
    names = PAIR[:1] if subject.model.molecular and not subject.model.batched else PAIR
    records = subject.relaxed(structures(names), max_steps=0)
    outcomes = {names[structure.index]: outcome for structure, outcome in records}
    failed = {name: each.reason for name, each in outcomes.items() if each.energy is None}
    # A calculator may well be for molecules alone, or for crystals.
    if failed and (subject.model.batched or len(failed) == len(outcomes)):
        raise Failed("; ".join(f"{name}: {reason}" for name, reason in failed.items()))
    loaded = subject.loaded
    precision = loaded.precision.value if subject.model.batched else None
    subject.facts |= {"device": str(subject.device), "code": loaded.code, "precision": precision}
    how = f" in {precision}" if precision else ""
    subject.evaluates = [name for name in outcomes if name not in failed]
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
    doubt = "; if that changes nothing, the record may be wrong" * (not subject.model.answers)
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
    """Anything but a file of the user's under a name of the user's."""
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
    """On the CPU, so that a fault of the card cannot pass for another checkpoint."""
    try:
        return bool(subject.model.answers) and _against_the_maker(subject.host)[0]
    except ModelError:  # it does not load, which is another row's finding
        return False


def _against_the_maker(engine: LocalEngine) -> tuple[bool, str]:
    assert engine.loaded
    whole, answers = engine.loaded.potential, engine.model.answers
    if any(set(specimen(a.specimen).numbers) - engine.model.elements for a in answers):
        return False, "it lacks elements that the published model has"
    bare = whole.base if isinstance(whole, Sum) else whole
    return _compared(bare, engine.device, dict.fromkeys(answers, KNOWN))


def _compared(
    potential: Term, device: torch.device, bounds: dict[Answer, Deviations]
) -> tuple[bool, str]:
    """Whether every answer is met, and either the energies or what is off."""
    met, off = [], []
    for answer, allowed in bounds.items():
        found = potential(batch_of([answer.specimen], device, stress=answer.stress is not None))
        gaps = _gaps(found, answer)
        met.append(f"{answer.specimen} within {gaps[0]:.0e} eV")
        for what, unit, gap, most in zip(_WHAT, _UNITS, gaps, allowed, strict=True):
            if not gap <= most:
                off.append(f"the {what} of {answer.specimen} is off by {gap:.2g} {unit}")
    return not off, "; ".join(off) or ", ".join(met)


_WHAT, _UNITS = ("energy", "force", "stress"), ("eV", "eV/Å", "eV/Å³")


def _gaps(found: Prediction, answer: Answer) -> Deviations:
    force = stress = 0.0
    if answer.force is not None:
        force = float((found.forces[0] - found.forces.new_tensor(answer.force)).abs().max())
    if answer.stress is not None:
        assert found.stresses is not None
        stress = abs(float(found.stresses[0, 0, 0]) - answer.stress)
    return abs(float(found.energies[0]) - answer.energy), force, stress


def fast_code(subject: Subject) -> str:
    """Made anew, whatever an earlier job has noted about this checkpoint."""
    if subject.model.fast_code is None:
        raise Skipped(f"{subject.model.name} runs on its maker's code alone")
    both = Batch.join([trial_batch(CPU), batch_of(PAIR[1:], CPU)])
    if problem := resolve_name(subject.model.fast_code)(subject.model, both):
        sound = subject.loaded.code == "stock"
        raise Failed(
            f"the fast code {problem}",
            "jobs use orb-models' slower code and stay right; report this" if sound else None,
        )
    return f"equals orb-models' to {AGREEMENT:.0e} eV and eV/Å for a molecule and a crystal"


def edge_counts(subject: Subject) -> str:
    names, cutoff = ("lidocaine", "rattled copper"), subject.model.cutoff
    expected = [len(neighbor_list("i", specimen(name), cutoff)) for name in names]
    for device in _devices(subject):
        found = count_edges(batch_of(names, device), cutoff).tolist()
        verify(found == expected, f"{found} on {device}, where ASE counts {expected}")
    counts = "{:,} in a molecule and {:,} in a crystal".format(*expected)
    return f"{counts} on {' and '.join(map(str, _devices(subject)))}, as ASE counts"


def dispersion(subject: Subject) -> str:
    if not subject.model.d3:
        raise Skipped(f"D3 is not added to {subject.model.name}")
    results = []
    for device in _devices(subject):
        holds, finding = _compared(d3 := D3(device), device, D3_ANSWERS)
        verify(holds, f"on {device}, against the dftd3 package: {finding}")
        results.append(d3(batch_of(PAIR, device)))
    if subject.no_card:
        return f"against the dftd3 package: {finding}"
    gap = results[0].largest_gap(results[-1])
    return verify(gap < 1e-4, f"as the dftd3 package; card and CPU differ by {gap:.0e} eV or eV/Å")


def _devices(subject: Subject) -> list[torch.device]:
    return [CPU] if subject.no_card else [CPU, subject.device]
