"""The one way to start an engine: in this process, on workers, or behind `relax warm`."""

from autobatch.core.events import Notice, Stage, Waiting
from autobatch.core.settings import Settings
from autobatch.engine.cluster.spec import WorkerSpec
from autobatch.engine.protocol import Engine
from autobatch.engine.warm.connection import Address, EngineLost
from autobatch.potentials.entry import Model


def start_engine(
    model: Model, settings: Settings, workers: WorkerSpec | None = None
) -> Stage[Engine]:
    """Return one that is ready to size structures. `model` has been located."""
    if address := Address.inherited():
        try:
            return (yield from _join_warm(model, settings, workers, address))
        except EngineLost as obstacle:
            yield Notice(f"{obstacle}, so this call runs by itself")
    yield Waiting("Starting torch")
    if workers is None:
        from autobatch.engine.local import LocalEngine

        return (yield from LocalEngine(model, settings).started())
    from autobatch.engine.cluster.client import ClusterEngine

    return (yield from ClusterEngine(model, settings, workers).started())


def _join_warm(
    model: Model, settings: Settings, workers: WorkerSpec | None, address: Address
) -> Stage[Engine]:
    if workers is not None:
        raise EngineLost("the warm engine has no workers")
    if settings.calculator:  # its code may depend on the call's folder and environment
        raise EngineLost("the warm engine runs no --calculator")
    from autobatch.engine.warm.client import WarmEngine

    return (yield from WarmEngine(model, settings, address).started())
