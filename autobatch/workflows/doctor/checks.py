"""The checks that need torch, in their order, and those of the driver and the card themselves."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import torch

from autobatch.core.events import Stage, Waiting, drained
from autobatch.core.results import Status
from autobatch.core.settings import Precision, Settings
from autobatch.device import cards, kernels
from autobatch.device.batch import Batch
from autobatch.engine.plan import Plan
from autobatch.workflows.doctor import answers
from autobatch.workflows.doctor.rows import Failed, Row, Skipped, Verdict, row_of, verify
from autobatch.workflows.doctor.subject import Subject
from autobatch.workflows.job.checks import input_starts

NO_CARD = "this machine has no NVIDIA card"
MAX_ROUNDING = 0.05
"""eV/Å. With more, rough evaluations would save little."""
TIMED_SECONDS = 3.0
_REPORT = "report this, with the file that --report writes"


def driver(subject: Subject) -> str:
    seen, cuda = cards.seen_by_driver(), cards.seen_by_torch().cuda
    subject.facts["driver"] = asdict(seen)
    if reason := _no_card_wanted(subject):
        raise Skipped(reason)
    # Where torch works, as with NVIDIA's compatibility libraries, the driver is good enough.
    works = bool(cards.seen_by_torch().cards)
    if not works and (obstacle := cards.driver_obstacle(seen, cuda)):
        raise Failed(obstacle.cause, f"{obstacle.remedy}; or give --device cpu")
    if seen.version is None:
        raise Skipped("nvidia-smi lists no card, though torch does" if works else NO_CARD)
    return f"{seen.version}, with {', '.join(seen.cards)}"


def torch_cards(subject: Subject) -> str:
    """Settles the device. If this fails, the other checks go on with the CPU."""
    view = cards.seen_by_torch()
    subject.facts["torch"] = asdict(view) | {"threads": torch.get_num_threads()}
    build = f"built for CUDA {view.cuda}" if view.cuda else "built without CUDA"
    if reason := _no_card_wanted(subject):
        subject.no_card = reason
        return f"{build}; on the CPU, as {reason}"
    if subject.settings.device == "auto":
        subject.device, obstacle = cards.first_usable()
    else:
        subject.device, obstacle = cards.choose_device(subject.settings.device), None
    if subject.device == cards.CPU and obstacle:
        raise Failed(obstacle.cause, f"{obstacle.remedy}; or give --device cpu")
    if subject.device == cards.CPU:
        subject.no_card = NO_CARD
        return f"{build}; on the CPU, as it sees no card"
    subject.no_card = None
    listed = (f"cuda:{i} {c.name}, {c.bytes / 2**30:.0f} GiB" for i, c in enumerate(view.cards))
    return f"{build}; sees {'; '.join(listed)}; uses {subject.device}"


def warp_cards(subject: Subject) -> str:
    wp = kernels.warp()
    toolkit, seen = wp.get_cuda_toolkit_version(), wp.get_cuda_devices()
    listed = [f"{card.alias} {card.name}" for card in seen]
    subject.facts["warp"] = {"cuda": toolkit, "driver": wp.get_cuda_driver_version()}
    subject.facts["warp"]["cards"] = listed
    if obstacle := kernels.obstacle(subject.device):
        raise Failed(*obstacle)
    build = "built for CUDA {}.{}".format(*toolkit) if toolkit else "built without CUDA"
    return f"{build}; sees {'; '.join(listed) or 'the CPU and no card'}"


def forces_on_card(subject: Subject) -> str:
    """Compare the card with the CPU, which takes in its neighbour lists and D3 too."""
    if subject.no_card or not subject.model.batched:
        raise Skipped(subject.no_card or f"{subject.model.name} takes one structure at a time")
    # In a small cell an atom's images tie for its nearest neighbours, and a card picks any of them.
    inputs = list(subject.covered("ethanol", "lidocaine", "copper supercell").values())
    loaded, on_card = subject.loaded, Batch.of(inputs, subject.device)
    assert subject.host.loaded is not None
    reference = subject.host.loaded.potential(Batch.of(inputs))
    gap = loaded.potential(on_card).largest_gap(reference)
    finding = verify(gap < 1e-3, f"{len(inputs)} structures differ by {gap:.0e} eV or eV/Å")
    if loaded.precision is not Precision.MIXED:
        return finding
    errors = loaded.potential(on_card, rough=True).forces.cpu() - reference.forces
    rough = float(errors[: len(inputs[0])].abs().max())  # only the first is near enough to rest
    rough_kind, precise_kind = loaded.products or ("rough", "float32")
    finding += f" in {precise_kind}; {rough_kind} forces by {rough:.0e} eV/Å"
    return verify(rough < MAX_ROUNDING, finding, "give --precision float32")


def speed(subject: Subject) -> str:
    """Time the first steps of a small job, which also tries the optimiser on the device."""
    name = "lidocaine" if subject.model.module is None else subject.evaluates[0]
    engine, structure = subject.engine, subject.covered(name)[name]
    # A tight --fmax has had its say in the precision, and would only make the check slow.
    plan = Plan(engine.model, replace(subject.settings, fmax=Settings.fmax, max_steps=9))
    copies = [replace(structure, index=index) for index in range(3 if subject.no_card else 50)]
    work = plan.add(list(input_starts(copies, plan.model, plan.settings)), engine.size)
    drained(engine.prepare(plan), subject.notices.append)
    moments, evaluations = [], []
    for step in engine.relax(plan, work):
        for _, outcome in step.finished:
            verify(outcome.status is not Status.FAILED, f"a relaxation failed: {outcome.reason}")
        moments.append(time.perf_counter())
        evaluations.append(step.evaluated)
        if moments[-1] - moments[0] > TIMED_SECONDS:
            break
    rate = sum(evaluations[1:]) / (moments[-1] - moments[0])  # first calls are slow
    subject.facts["evaluations_per_second"] = rate
    shown = f"{rate:,.0f}" if rate >= 100 else f"{rate:.2g}"
    return f"{shown} evaluations a second of {name}, {len(structure)} atoms, on {subject.device}"


def _no_card_wanted(subject: Subject) -> str | None:
    if subject.settings.device != "auto":
        return "--device is cpu" if subject.settings.device == "cpu" else None
    if not subject.model.batched:
        return f"{subject.model.name} needs no card"
    return "CUDA_VISIBLE_DEVICES hides any card" if cards.hidden() else None


class Check(NamedTuple):
    name: str
    run: Callable[[Subject], str | Stage[str]]
    """Gives its finding, or raises `Failed` or `Skipped`."""
    needs: tuple[str, ...]
    """The checks after whose failure this one is skipped."""
    remedy: str
    """It is given for a failure that names none."""


CHECKS = (
    Check("driver", driver, (), "see what nvidia-smi says"),
    Check("torch", torch_cards, (), "reinstall torch, or choose another --device"),
    Check("Warp", warp_cards, (), "reinstall warp-lang and nvalchemi-toolkit-ops"),
    Check("weights", answers.weights, (), "pass a readable checkpoint with --weights"),
    Check(
        "model",
        answers.model,
        ("weights", "Warp"),
        "check the checkpoint or the calculator, delete ~/.cache/warp, or choose another --model",
    ),
    Check("digest", answers.digest, ("weights",), _REPORT),
    Check("known energies", answers.known_energies, ("model",), f"try --device cpu, and {_REPORT}"),
    Check("forces on card", forces_on_card, ("model",), f"try --device cpu, and {_REPORT}"),
    Check("speed", speed, ("model",), f"try another --model or --device, and {_REPORT}"),
)


def run_checks(subject: Subject) -> Stage[list[Row]]:
    rows: list[Row] = []
    causes: dict[str, str] = {}  # the failed check behind each one that gave no result
    for name, run, needs, remedy in CHECKS:
        if cause := next((causes[need] for need in needs if need in causes), None):
            causes[name] = cause
            rows.append(Row(name, Verdict.SKIPPED, f"needs {cause}, which failed"))
            continue
        yield Waiting(f"Checking {name}")
        rows.append((yield from row_of(name, partial(run, subject), remedy)))
        if rows[-1].verdict is Verdict.FAILED:
            causes[name] = name
    subject.facts["notices"] = list(dict.fromkeys(notice.text for notice in subject.notices))
    return rows
