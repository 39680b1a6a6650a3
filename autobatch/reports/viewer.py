"""The page's 3D view: 3Dmol.js as Chemiscope ships it, and geometries packed for `viewer.js`."""

import base64
import gzip
import hashlib
import importlib.metadata
import importlib.resources
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autobatch.chem.geometry.superposition import kabsch
from autobatch.core.structures import Floats, Ints

MAX_VIEWED_ATOMS = 10_000
RESOLUTION = 0.01
"""Å. With 16 bits that reaches 327 Å from the centre."""


class Viewer(NamedTuple):
    library: str
    """Gzipped, in base 64."""
    script: str
    allowed: str
    """The hashes of the two, which are the only scripts that the page may run."""
    licences: str


@cache
def viewer() -> Viewer:
    """The files are found without importing Chemiscope, which would import IPython."""
    package = importlib.metadata.distribution("chemiscope")
    library, notices = (
        Path(str(package.locate_file(f"chemiscope/{name}"))).read_bytes()
        for name in ("sphinx/static/chemiscope.min.js", "static/chemiscope-widget.mjs.LICENSE.txt")
    )
    script = (importlib.resources.files("autobatch.reports") / "templates/viewer.js").read_bytes()
    hashes = (_base64(hashlib.sha256(each).digest()) for each in (library, script))
    return Viewer(
        _base64(gzip.compress(library, compresslevel=6, mtime=0)),
        script.decode(),
        " ".join(f"'sha256-{each}'" for each in hashes),
        f"{package.read_text('licenses/LICENSE')}\n{notices.decode()}",
    )


def posed(numbers: Ints, positions: Floats, onto: Floats | None = None) -> Floats:
    """Centred, and turned onto a conformer with the same atoms, or else to lie flat on the screen.

    It is never mirrored, which would show the other enantiomer.
    """
    weights = np.where(numbers > 1, 1.0, 0.1)
    centred = positions - weights @ positions / weights.sum()
    if onto is not None:
        return np.asarray(centred @ kabsch(centred.T * weights @ onto))
    axes = np.linalg.svd(centred.T * weights @ centred).U
    axes[:, 2] *= np.sign(np.linalg.det(axes))
    return np.asarray(centred @ axes)


def packed(positions: Floats) -> str:
    """The positions as text for the viewer, which is empty for what is too large."""
    steps = (positions / RESOLUTION).round()
    fits = len(steps) <= MAX_VIEWED_ATOMS and np.abs(steps).max() < 2**15
    return _base64(steps.astype("<i2").tobytes()) if fits else ""


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
