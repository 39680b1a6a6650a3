"""The table of checks that need torch, in the order in which they run."""

from collections.abc import Callable
from typing import NamedTuple

from autobatch.core.events import Stage
from autobatch.workflows.doctor import answers, machine
from autobatch.workflows.doctor.subject import Subject

_REPORT = "report this, with the file that --report writes"


class Check(NamedTuple):
    name: str
    run: Callable[[Subject], str | Stage[str]]
    """Gives its finding, or raises `Failed` or `Skipped`."""
    needs: tuple[str, ...]
    """The checks after whose failure this one is skipped."""
    remedy: str
    """It is given for a failure that names none."""


CHECKS = (
    Check("driver", machine.driver, (), "see what nvidia-smi says"),
    Check("torch", machine.torch_cards, (), "reinstall torch, or choose another --device"),
    Check("Warp", machine.warp_cards, (), "reinstall warp-lang and nvalchemi-toolkit-ops"),
    Check("weights", answers.weights, (), "pass a readable checkpoint with --weights"),
    Check(
        "model",
        answers.model,
        ("weights", "Warp"),
        "check the checkpoint or the calculator, delete ~/.cache/warp, or choose another --model",
    ),
    Check("digest", answers.digest, ("weights",), _REPORT),
    Check("known energies", answers.known_energies, ("model",), f"try --device cpu, and {_REPORT}"),
    Check("forces on card", machine.forces_on_card, ("model",), f"try --device cpu, and {_REPORT}"),
    Check("speed", machine.speed, ("model",), f"try another --model or --device, and {_REPORT}"),
)
