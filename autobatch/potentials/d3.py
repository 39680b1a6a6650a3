"""D3(BJ) dispersion, two-body, on alchemiops."""

import torch
from ase.units import Bohr, Hartree

from autobatch.core.errors import ModelError
from autobatch.device import kernels
from autobatch.device.batch import Batch, Prediction
from autobatch.device.neighbours import Edges, all_pairs, edges_by_kind, needs_search
from autobatch.potentials.entry import PBE, Damping, Model
from autobatch.potentials.loading import D3_CUTOFF, stresses_from, trial_batch
from autobatch.potentials.weights import package_folder

FADE_FROM = 18.0
"""Å. A hard cutoff would leave a crystal's forces up to 2% off the gradient of its energy."""


def load(model: Model, device: torch.device) -> "D3":
    assert model.damping
    kernels.require(device)
    dispersion = D3(device, model.damping)
    dispersion(trial_batch(device))  # its kernels compile on first use
    return dispersion


class D3:
    def __init__(self, device: torch.device, damping: Damping = PBE) -> None:
        self._damping = damping._asdict()
        folder = package_folder("orb_models")
        if folder is None:
            raise ModelError("D3 reads its tables from orb-models, which is not installed")
        path = folder / "forcefield/inference/dftd3_parameters.pt"
        tables = torch.load(path, map_location=device, weights_only=True)
        names = {"covalent_radii": "rcov", "r4r2": "r4r2"}
        names |= {"c6_reference": "c6ab", "coord_num_ref": "cn_ref"}
        self._tables = {k: kernels.view(tables[v].float(), "float32") for k, v in names.items()}

    def __call__(self, batch: Batch) -> Prediction:
        """Molecules over all their pairs; crystals and very large systems up to the cutoff."""
        with kernels.on(batch.device):
            if not needs_search(batch).any():
                return self._over(all_pairs(batch))
            whole = Prediction.unknown(batch)
            for rows, near in edges_by_kind(batch, D3_CUTOFF):
                pairs = near if needs_search(near.batch).any() else all_pairs(near.batch)
                whole.fill(batch, rows, self._over(pairs))
            return whole

    def _over(self, pairs: Edges) -> Prediction:
        batch, view = pairs.batch, kernels.view
        fade = (FADE_FROM, D3_CUTOFF) if needs_search(batch).any() else (0.0, 0.0)

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=batch.device)

        atoms, strained = len(batch.numbers), bool(batch.strained.any())
        energies, forces, virials = zeros(len(batch)), zeros(atoms, 3), zeros(len(batch), 3, 3)
        if len(pairs):
            kernels.alchemiops(kernels.D3).dftd3_pbc(
                positions=view(batch.positions / Bohr, "vec3d"),
                numbers=view(batch.numbers.int(), "int32"),
                batch_idx=view(batch.owner.int(), "int32"),
                cell=view(batch.cell / Bohr, "mat33d"),
                idx_j=view(pairs.receivers.int(), "int32"),
                neighbor_ptr=view(pairs.starts().int(), "int32"),
                unit_shifts=view(pairs.shifts, "vec3i"),
                s5_smoothing_on=fade[0] / Bohr,
                s5_smoothing_off=fade[1] / Bohr,
                energy=view(energies, "float32"),
                forces=view(forces, "vec3f"),
                virial=view(virials, "mat33f"),
                compute_virial=strained,
                coord_num=view(zeros(atoms), "float32"),
                dE_dCN=view(zeros(atoms), "float32"),
                cartesian_shifts=view(zeros(len(pairs), 3, dtype=torch.float64), "vec3d"),
                wp_dtype=kernels.warp().float64,
                device=str(batch.device),
                **self._tables,
                **self._damping,
            )
        return Prediction(
            energies.double() * Hartree,
            forces.double() * (Hartree / Bohr),
            stresses=stresses_from(batch, virials.double() * -Hartree) if strained else None,
        )
