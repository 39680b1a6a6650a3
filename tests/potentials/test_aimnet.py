"""AIMNet2 against its maker's calculator, and what it must not be asked."""

import aimnet_weights
import ase.io
import numpy as np
import pytest
import torch
import yaml
from ase import Atoms
from contract import assert_contract, in_state, load, molecules
from samples import batch_of, copper, rattled

from autobatch.potentials.models import MODELS
from autobatch.potentials.weights import package_folder


def makers(path):
    from aimnet.calculators import AIMNet2ASE, AIMNet2Calculator

    network = AIMNet2Calculator(str(path), device="cpu")
    return lambda a: AIMNet2ASE(network, charge=a.info["charge"], mult=a.info["spin"])


@pytest.fixture(autouse=True)
def nothing_compiled():
    """The maker's neighbour list would compile a helper for half a minute."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture(scope="module")
def potential(aimnet2):
    return load(model="aimnet2", weights=aimnet2[-1])[0].potential


def test_mixed_sizes_and_ions_equal_the_makers_calculator(potential, aimnet2):
    larger = [in_state(rattled(name)) for name in ("C6H6", "C2H6SO", "isobutane", "CH3CONH2")]
    images = [*molecules()[::2], *larger, in_state(Atoms("Cl"), charge=-1)]
    assert_contract(potential, images, makers(aimnet2[-1]))


def test_it_equals_the_torchscript_that_the_weights_came_in(potential):
    """This has its own Coulomb term and D3."""
    atoms = in_state(rattled("CH3COOH"))
    positions = torch.tensor(atoms.positions[None], dtype=torch.float32, requires_grad=True)
    given = {"coord": positions, "numbers": torch.tensor(atoms.numbers[None])}
    scripted = aimnet_weights.scripted()
    scripted.outputs.atomic_shift.double()  # an oxygen's own energy has float32 steps of 1e-4 eV
    energy = scripted(given | {"charge": torch.zeros(1)})["energy"]
    atoms.positions += 5000  # where float32 has steps of 0.0005 Å
    ours = potential(batch_of([atoms]))
    assert float(ours.energies) == pytest.approx(float(energy.detach()), abs=1e-4)
    np.testing.assert_allclose(
        ours.forces, -torch.autograd.grad(energy, positions)[0][0], atol=1e-4
    )


def test_the_open_shell_network_sees_the_spin(potential):
    from aimnet.config import build_module

    network, _ = aimnet_weights.description()
    network["kwargs"]["num_charge_channels"] = 2
    torch.manual_seed(0)
    path = aimnet_weights.save("nse.pt", build_module(network).state_dict(), network)
    ours = load(model="aimnet2-nse", weights=path)[0].potential
    states = [in_state(rattled("H2CO"), spin=spin) for spin in (1, 3)]
    assert_contract(ours, [*states, molecules()[3]], makers(path))
    assert ours(batch_of(states)).energies.diff().abs() > 1e-3


def test_what_it_lacks_is_rejected_and_the_rest_relaxes(relax, aimnet2):
    chain = Atoms("H1002", [(0.74 * (k % 2), 4 * (k // 2), 0) for k in range(1002)])
    radical = in_state(rattled("CH3"), spin=2)
    boxed = in_state(rattled("H2O"))
    boxed.set_cell([9, 9, 9])
    boxed.pbc = True
    ase.io.write("in.xyz", [rattled("H2O"), radical, rattled("LiF"), copper(), boxed, chain])
    assert relax("run", "in.xyz", "-o", "out.xyz", *aimnet2).returncode == 3
    water, *others = ase.io.read("out.xyz", ":")
    assert water.info["relax_model"] == "aimnet2+d3"
    assert water.get_distance(0, 1) == pytest.approx(0.958, abs=0.005)
    assert water.get_angle(1, 0, 2) == pytest.approx(104.5, abs=1)
    causes = "aimnet2-nse", "cover Li", "cover Cu", "only molecules", "1,000 atoms"
    for atoms, cause in zip(others, causes, strict=True):
        assert atoms.info["relax_status"] == "rejected" and cause in atoms.info["relax_reason"]


@pytest.mark.parametrize("fault", ["code", "tensor", "other model"])
def test_a_checkpoint_that_is_not_whole_or_names_code_is_refused(fault, relax, aimnet2):
    content = torch.load(aimnet2[-1])
    if fault == "code":
        content["model_yaml"] = content["model_yaml"].replace("torch.nn.GELU", "os.getcwd")
    elif fault == "tensor":
        del content["state_dict"]["mlps.0.0.weight"]
    torch.save(content["state_dict"] if fault == "other model" else content, "w.pt")
    ase.io.write("in.xyz", rattled("H2O"))
    done = relax("run", "in.xyz", "--model", "aimnet2", "--weights", "w.pt")
    cause = {"code": "os.getcwd", "tensor": "mlps.0.0.weight", "other model": "not an AIMNet2"}
    assert done.returncode == 2 and cause[fault] in done.stderr


def test_addresses_and_digests_are_the_makers():
    path = package_folder("aimnet") / "calculators" / "model_registry.yaml"
    registry = yaml.safe_load(path.read_text())
    for name in ("aimnet2", "aimnet2-nse", "aimnet2-2025"):
        theirs, ours = registry["models"][registry["aliases"][name]], MODELS[name].checkpoint
        assert (ours.url, ours.sha256) == (theirs["url"], theirs["sha256"])
