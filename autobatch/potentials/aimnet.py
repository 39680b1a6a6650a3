"""AIMNet2 on a whole batch: its maker's network, on molecules padded to a few common sizes."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml  # type: ignore[import-untyped]

from autobatch.core.errors import ModelError, one_line
from autobatch.core.settings import Precision, Settings
from autobatch.core.structures import Bools, Ints
from autobatch.device import kernels
from autobatch.device.batch import Batch, Prediction
from autobatch.device.meter import Meter
from autobatch.potentials.entry import Damping, Model
from autobatch.potentials.loading import Loaded, mean_over_atoms, read_checkpoint

GROWTH = 1.25
"""The ratio of one padded size to the last."""
MAX_HOST_PAIRS = 12_000
"""So many pairs of atoms are evaluated at once on a CPU, since more would leave its caches."""
_LAYERS = re.compile(r"(aimnet\.(models|modules)(\.\w+)?|torch\.nn)\.[A-Z]\w*|torch\.nn\.init\.\w+")
"""The maker's builder calls whatever a checkpoint's description names."""


def load(model: Model, settings: Settings, meter: Meter) -> Loaded:
    assert model.weights
    return Loaded(AimNet(model.weights, meter), "aimnet", Precision.FLOAT32, model.edge_bytes)


def as_trained(model: Model) -> Model:
    assert model.weights
    try:
        content, description = _checkpoint(model.weights, model.weights.stat().st_ctime_ns)
        channels = description["kwargs"].get("num_charge_channels", 1)
        own = Damping(**{"s6": 1.0} | content["d3_params"]) if content["needs_dispersion"] else None
        return replace(
            model,
            cutoff=content["cutoff"],
            elements=frozenset(content["implemented_species"]),
            open_shells=channels == 2,
            ions=content.get("supports_charged_systems") is not False,
            damping=own,
            d3=model.d3 and own is not None,
        )
    except (KeyError, TypeError, AttributeError, yaml.YAMLError):
        raise ModelError(
            f"{model.weights} is not an AIMNet2 checkpoint as `aimnet export` writes it"
        ) from None


class AimNet:
    def __init__(self, path: Path, meter: Meter) -> None:
        content, description = _checkpoint(path, path.stat().st_ctime_ns)
        _checkpoint.cache_clear()  # the maker's builder changes the description
        self._meter = meter
        kernels.warp()  # quietly, before the maker's package starts it
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                network = _build(description, content)
        except Exception as error:
            raise ModelError(f"{path} does not load as AIMNet2 ({one_line(error)})") from error
        self._network = network.to(meter.device).eval().requires_grad_(False)

    def __call__(self, batch: Batch, rough: Bools | bool = False) -> Prediction:
        whole = Prediction.unknown(batch)
        with self._meter.span("model"):
            for rows in _groups(batch):
                whole.fill(batch, rows, self._evaluate(batch.select(rows)))
        return whole

    def _evaluate(self, batch: Batch) -> Prediction:
        shape = len(batch), int(batch.sizes.max())
        places = batch.upload(np.flatnonzero(np.arange(shape[1]) < batch.sizes[:, None]))

        def by_molecule(values: torch.Tensor) -> torch.Tensor:
            """(B, N, ...) from (A, ...), on the device and open to differentiation."""
            rows = values.new_zeros(shape[0] * shape[1], *values.shape[1:])
            return rows.index_copy(0, places, values).unflatten(0, shape)

        # Far from the origin, float32 would round the distances.
        centres = mean_over_atoms(batch, batch.positions)
        positions = (batch.positions - centres[batch.owner]).float().requires_grad_()
        molecules = {"coord": by_molecule(positions), "charge": batch.charge, "mult": batch.spin}
        energies = self._network(molecules | _with_masks(by_molecule(batch.numbers)))["energy"]
        (gradient,) = torch.autograd.grad(energies.sum(), positions)
        return Prediction(energies.detach().double(), -gradient.double())


def _with_masks(numbers: torch.Tensor) -> dict[str, torch.Tensor]:
    """What the network would derive itself, after waiting for a card to say if there is padding."""
    padding = numbers == 0
    itself = torch.eye(numbers.shape[1], dtype=torch.bool, device=numbers.device)
    pairs, sizes = itself | padding[:, None] | padding[:, :, None], (~padding).sum(1)
    masks = {"mask_i": padding, "mask_ij": pairs, "mask_ij_lr": pairs}
    modes = {"_nb_mode": torch.tensor(0), "_input_padded": torch.tensor(True)}
    return {"numbers": numbers, "_natom": sizes, "mol_sizes": sizes} | masks | modes


def _groups(batch: Batch) -> Iterator[Ints]:
    """Rows of nearly one size. The network takes all pairs of a padded molecule."""
    classes = np.ceil(np.log(batch.sizes.clip(min=8)) / np.log(GROWTH))
    for rows in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        at_once = len(rows)
        if batch.device.type == "cpu":
            at_once = max(MAX_HOST_PAIRS // int(batch.sizes[rows].max()) ** 2, 1)
        yield from np.split(rows, range(at_once, len(rows), at_once))


@lru_cache(maxsize=1)
def _checkpoint(path: Path, changed_at: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read its content and its description of the network, once for `as_trained` and `load`."""
    content = read_checkpoint(path)
    description = yaml.safe_load(content["model_yaml"])
    for name in _texts(description):
        if "." in name and not _LAYERS.fullmatch(name):
            raise ModelError(
                f"{path} names {name!r}, which is no layer of AIMNet2 and is never run"
            )
    return content, dict(description)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _build(description: dict[str, Any], content: dict[str, Any]) -> torch.nn.Module:
    """What the maker's loader and calculator do, but never with a tensor missing."""
    from aimnet.config import build_module
    from aimnet.models.utils import validate_state_dict_keys
    from aimnet.modules import LRCoulomb

    network = build_module(description)
    network.prepare_input = network._prepare_dtype  # the rest of it is `_with_masks`
    network.outputs.atomic_shift.double()  # the atoms' own energies, of up to 1e5 eV
    unmatched = network.load_state_dict(content["state_dict"], strict=False)
    if missing := validate_state_dict_keys(*unmatched)[0]:
        raise ValueError(f"it lacks {missing[0]}")
    if not content["needs_coulomb"]:
        return torch.nn.Sequential(network)
    coulomb = LRCoulomb(
        key_in="charges",
        key_out="energy",
        rc=content.get("coulomb_sr_rc") or 4.6,
        envelope=content.get("coulomb_sr_envelope") or "exp",
        subtract_sr=content["coulomb_mode"] != "sr_embedded",
    )
    return torch.nn.Sequential(network, coulomb)
