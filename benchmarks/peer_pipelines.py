"""drugs12 on 7net-0 + D3 with one peer, as one line of JSON. Runs in the peers' environment.

python -m benchmarks.peer_pipelines torchsim|ase|sella INPUT
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.optimize import LBFGS

FMAX, MAX_STEPS = 0.01, 1000
PBE = {"a1": 0.4289, "a2": 4.4407, "s8": 0.7875}
TORCHSIM = {"init_kwargs": {"step_size": 1.0}, "max_history": 100, "steps_between_swaps": 1}
ATOMS_PER_BATCH = 100
"""On a CPU, TorchSim too is quickest on small batches."""


def potential() -> torch.nn.Module:
    """TorchSim's own SevenNet and D3 models, which every peer shares. It counts evaluations."""
    from nvalchemiops.torch.interactions.dispersion import D3Parameters
    from torch_sim.models.dispersion import D3DispersionModel
    from torch_sim.models.interface import SumModel
    from torch_sim.models.sevennet import SevenNetModel

    class Counted(SumModel):
        evaluations = 0

        def forward(self, state: object, **options: object) -> dict:
            self.evaluations += state.n_systems
            return super().forward(state, **options)

    folder = Path(find_spec("orb_models").origin).parent
    tables = torch.load(folder / "forcefield/inference/dftd3_parameters.pt")
    tables = D3Parameters(**{name: tables[name] for name in ("rcov", "r4r2", "c6ab", "cn_ref")})
    where = {"device": torch.device("cpu"), "dtype": torch.float32}
    d3 = D3DispersionModel(**PBE, d3_params=tables, cutoff=22.0, compute_stress=False, **where)
    return Counted(SevenNetModel("7net-0", **where).requires_grad_(False), d3)


def with_torchsim(images: list[Atoms], model: torch.nn.Module) -> list[tuple[float, float]]:
    import torch_sim as ts

    state = ts.optimize(
        images,
        model,
        optimizer=ts.Optimizer.lbfgs,
        convergence_fn=ts.generate_force_convergence_fn(FMAX),
        autobatcher=ts.InFlightAutoBatcher(
            model, memory_scales_with="n_atoms", max_memory_scaler=ATOMS_PER_BATCH
        ),
        max_steps=MAX_STEPS,
        **TORCHSIM,
    )
    return list(zip(state.energy.tolist(), ts.system_wise_max_force(state).tolist(), strict=True))


def one_by_one(optimiser: Callable) -> Callable:
    def relax(images: list[Atoms], model: torch.nn.Module) -> list[tuple[float, float]]:
        for atoms in images:
            atoms.calc = AsCalculator(model)
            optimiser(atoms, logfile=None).run(FMAX, MAX_STEPS)
        return [
            (a.get_potential_energy(), np.linalg.norm(a.get_forces(), axis=1).max()) for a in images
        ]

    return relax


class AsCalculator(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def calculate(self, atoms: Atoms, properties: list, changes: list) -> None:
        import torch_sim as ts

        super().calculate(atoms, properties, changes)
        result = self.model(ts.io.atoms_to_state(atoms, self.model.device, self.model.dtype))
        self.results = {
            "energy": float(result["energy"]),
            "forces": result["forces"].double().numpy(),
        }


def main(peer: str, path: str) -> None:
    images = ase.io.read(path, ":")
    for atoms in images:
        atoms.info.clear()
        atoms.center(vacuum=10)  # TorchSim needs a cell with a volume, even without periodicity
    if peer == "sella":
        from sella import Sella

        relax = one_by_one(lambda atoms, **more: Sella(atoms, order=0, internal=True, **more))
    else:
        relax = with_torchsim if peer == "torchsim" else one_by_one(LBFGS)
    model, warm = potential(), images[1].copy()
    for _ in range(3):  # compiling kernels counts as start-up
        warm.calc = AsCalculator(model)
        warm.get_forces()
    model.evaluations, start = 0, time.perf_counter()
    energies, forces = zip(*relax(images, model), strict=True)
    seconds, converged = time.perf_counter() - start, int((np.array(forces) <= FMAX).sum())
    found = {"seconds": seconds, "evaluations": model.evaluations, "converged": converged}
    print(json.dumps(found | {"energies": energies}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
