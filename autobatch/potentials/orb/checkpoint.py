"""An ORB v3 checkpoint: its tensors, the sizes they imply, and whether they suit a model."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from autobatch.core.errors import ModelError
from autobatch.device.cards import CPU
from autobatch.potentials.entry import OrbModel
from autobatch.potentials.loading import read_checkpoint

_EMBEDDING = "model.atom_emb.embeddings.weight"
_REFERENCE = "heads.energy.reference.linear.weight"

type Affine = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class OrbCheckpoint:
    path: Path
    tensors: dict[str, Tensor]
    device: torch.device = CPU
    dtype: torch.dtype = torch.float64
    """Indexing by a tensor's name gives it on that device and in this type."""

    @classmethod
    def read(cls, model: OrbModel) -> Self:
        assert model.weights
        content = read_checkpoint(path := model.weights)
        checkpoint = cls(path, content.get("state_dict", content))
        needed = _EMBEDDING, _REFERENCE, "model.rbf_transform.bessel_weights"
        if not all(name in checkpoint.tensors for name in needed):
            raise ModelError(f"{path} is not an ORB v3 checkpoint")
        for trait, prefix, expected in (
            ("a head for direct forces", "heads.forces.", model.direct),
            ("charge and spin inputs", "model.conditioner.", model.sees_charge),
            ("learned charges", "heads.latent_charges.", model.electrostatics),
        ):
            if any(name.startswith(prefix) for name in checkpoint.tensors) != expected:
                has, lacks = (model.name, path) if expected else (path, model.name)
                raise ModelError(
                    f"{has} has {trait} and {lacks} does not; "
                    "name the model that these weights belong to with --model"
                )
        return checkpoint

    def on(self, device: torch.device) -> Self:
        return replace(self, tensors={name: t.to(device) for name, t in self.tensors.items()})

    def count(self, pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in self.tensors)

    @property
    def sizes(self) -> dict[str, int]:
        """The arguments from which orb-models builds an architecture that fits these tensors."""
        encoder, head = "model._encoder._node_fn.mlp", "heads.energy.mlp"
        return {
            "latent_dim": self.tensors[_EMBEDDING].shape[1],
            "base_mlp_hidden_dim": len(self.tensors[f"{encoder}.NN-0.bias"]),
            "base_mlp_depth": self.count(rf"{encoder}.NN-\d+.bias") - 1,
            "head_mlp_hidden_dim": len(self.tensors[f"{head}.NN-0.bias"]),
            "head_mlp_depth": self.count(rf"{head}.NN-\d+.bias") - 1,
            "num_message_passing_steps": self.count(r"model.gnn_stacks.\d+._send_attn.bias"),
        }

    @property
    def atomic_energies(self) -> Tensor:
        """They go by atomic number. Float32 would step by 8 meV at OMol's totals of 1e5 eV."""
        return self.tensors[_REFERENCE].double().flatten()

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name].detach().to(self.device, self.dtype)

    def in_float64(self) -> Self:
        return replace(self, dtype=torch.float64)

    def affine(self, name: str) -> Affine:
        return self[f"{name}.weight"], self[f"{name}.bias"]

    def layers(self, name: str) -> list[Affine]:
        depth = self.count(rf"{name}.mlp.NN-\d+.bias")
        return [self.affine(f"{name}.mlp.NN-{i}") for i in range(depth)]
