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
            # A calculator's code may depend on the call's folder and environment.
            if workers is not None or settings.calculator:
                raise EngineLost("the warm engine has no workers, and runs no --calculator")
            from autobatch.engine.warm.client import WarmEngine

            return (yield from WarmEngine(model, settings, address).started())
        except EngineLost as obstacle:
            yield Notice(f"{obstacle}, so this call runs by itself")
    yield Waiting("Starting torch")
    if workers is None:
        from autobatch.engine.local import LocalEngine

        return (yield from LocalEngine(model, settings).started())
    from autobatch.engine.cluster.client import ClusterEngine

    return (yield from ClusterEngine(model, settings, workers).started())
