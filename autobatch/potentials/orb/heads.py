"""From the atoms' last features to the energy that ORB has learned."""

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from autobatch.device.batch import Batch, Prediction
from autobatch.potentials.coulomb import coulomb
from autobatch.potentials.orb.checkpoint import Affine, Weights
from autobatch.potentials.terms import sum_by


class PooledHead:
    """ORB v3 reads the energy per atom from the mean of a structure's features."""

    def __init__(self, weights: Weights) -> None:
        self._energy = EnergyPerAtom(weights.in_float64())

    def __call__(self, batch: Batch, nodes: Tensor, repulsion: Tensor) -> Prediction:
        """The energies, with each structure's nuclear `repulsion`, and whatever forces do not come
        from their gradient."""
        sizes = batch.upload(batch.sizes)
        pooled = sum_by(batch.owner, nodes.double(), len(batch)) / sizes[:, None]
        # These models were trained with the repulsion averaged over atoms.
        energies = self._energy(pooled) * sizes + repulsion / sizes
        return Prediction(energies, torch.zeros_like(batch.positions))


class ChargeHead:
    """OrbMol v2 gives each atom a charge and an energy, and adds the charges' Coulomb energy."""

    def __init__(self, weights: Weights) -> None:
        self._energy = EnergyPerAtom(weights)
        self._charge = weights.layers("heads.latent_charges")
        self._constant = float(weights["coulomb_module.coulomb_constant"])

    def __call__(self, batch: Batch, nodes: Tensor, repulsion: Tensor) -> Prediction:
        guesses = _through(self._charge, nodes)
        lacking = batch.charge - sum_by(batch.owner, guesses, len(batch))
        charges = guesses + (lacking / batch.upload(batch.sizes)).index_select(0, batch.owner)
        each = self._energy(torch.cat([nodes, charges[:, None].to(nodes.dtype)], dim=1))
        electrostatics = coulomb(batch, charges, self._constant)
        energies = electrostatics.energies + sum_by(batch.owner, each, len(batch)) + repulsion
        return electrostatics._replace(energies=energies)


class EnergyPerAtom:
    def __init__(self, weights: Weights) -> None:
        self._layers = weights.layers("heads.energy")
        self._spread = weights.in_float64()["heads.energy.normalizer.bn.running_var"].sqrt()
        self._mean = weights.in_float64()["heads.energy.normalizer.bn.running_mean"]

    def __call__(self, features: Tensor) -> Tensor:
        return _through(self._layers, features) * self._spread + self._mean


def _through(layers: list[Affine], features: Tensor) -> Tensor:
    """One float64 number for each row."""
    hidden = linear(features, *layers[0])
    for layer in layers[1:]:
        hidden = linear(silu(hidden), *layer)
    return hidden[:, 0].double()
