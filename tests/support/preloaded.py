"""What the fork server imports once, so that none of its processes has to.

The command line is left out: it looks at the terminal as it is imported.
"""

import gc
import importlib

gc.disable()
for name in (
    *("quick_kernels", "samples", "ase.io", "distributed", "rich.progress", "typer"),
    *("autobatch.engine.local", "autobatch.workflows.job.run"),
):
    importlib.import_module(name)
gc.freeze()
gc.enable()
