"""A Dask client: of workers started here and ended with it, or of a cluster that is running."""

import logging
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Client, LocalCluster, Security

from autobatch.core.errors import ModelError, one_line
from autobatch.core.processes import end_with
from autobatch.device.threads import variables_for

LOOPBACK = "127.0.0.1"
_LOCAL: dict[str, Any] = {
    # One death may be chance. After a second, looking for the cause is cheaper than a third try.
    "distributed.scheduler.allowed-failures": 1,
    # A calculator may hold the interpreter for hours, and may start processes of its own.
    "distributed.scheduler.worker-ttl": None,
    # Otherwise a worker that takes 15 s to start again is given up.
    "distributed.deploy.lost-worker-timeout": "3650d",
    "distributed.worker.daemon": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # The user's own TLS settings are for other clusters. This one has a key of its own.
    **{f"distributed.comm.tls.{name}": None for name in ("ciphers", "min-version", "max-version")},
    "distributed.scheduler.dashboard.tls.cert": None,
    "distributed.worker.profile.enabled": False,
    "logging.distributed": "critical",
}


@contextmanager
def _configured(options: dict[str, Any]) -> Iterator[None]:
    """Dask logs what we report ourselves, and writes its workers' environment into ours."""
    environment = dict(os.environ)
    with ExitStack() as stack:
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        # Chunks go in the task itself: scattered data would be lost with its worker.
        large = {"distributed.admin.large-graph-warning-threshold": "1TB"}
        stack.enter_context(dask.config.set(large | options))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="distributed")
        stack.callback(os.environ.update, environment)
        stack.callback(os.environ.clear)
        yield


@contextmanager
def started(devices: Sequence[str]) -> Iterator[Any]:
    """Start a worker for each device, named by its position.

    Dask runs the code of whoever can connect, and every user of a machine can reach its loopback.
    So each end of a connection must show a key that is made for this cluster alone.
    """
    # Dask's own choice makes glibc return every freed tensor to the system.
    environment = {"distributed.nanny.pre-spawn-environ": variables_for(len(devices))}
    with (
        _configured(_LOCAL | environment),
        tempfile.TemporaryDirectory(prefix="relax-", ignore_cleanup_errors=True) as scratch,
        LocalCluster(
            n_workers=len(devices),
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            security=Security.temporary(),
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL + 1,
            local_directory=scratch,
            preload=[__name__],
        ) as cluster,
        Client(cluster, security=cluster.security) as client,
    ):
        try:
            yield client
        finally:
            _stop_at_once(cluster)


def workers_of(client: Any) -> int:
    """Count the workers, with the local ones that are being started again."""
    if client.cluster is None:
        return len(client.nthreads())
    nannies = client.cluster.workers.values()
    if not (count := sum(nanny.status.name not in ("closed", "failed") for nanny in nannies)):
        raise ModelError("every worker has ended, and none could be started again")
    return count


def _stop_at_once(cluster: Any) -> None:
    """Dask would wait for a worker's chunk, which nobody wants any more."""
    for nanny in cluster.workers.values():
        nanny.status = type(nanny.status).closing_gracefully  # or it would start another
        if (pid := nanny.pid) is None:
            continue
        with suppress(psutil.Error):
            worker = psutil.Process(pid)
            for process in [*worker.children(recursive=True), worker]:
                process.kill()


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """TLS comes from Dask's configuration, as for any other client."""
    place = {"scheduler_file" if Path(address).is_file() else "address": address}
    with _configured({}):
        try:
            client = Client(**place)
        except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
            raise ModelError(
                f"--scheduler {address} cannot be joined ({one_line(error)})"
            ) from None
        with client:
            yield client


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker as it starts. It leaves stopping to the command."""
    # Dask's own watch on the parent is a thread, which a calculator in native code holds up.
    end_with(os.getppid())
    # Ctrl-C reaches the whole process group. A worker that died of it would pass for a crash.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
