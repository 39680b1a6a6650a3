"""Downloads, against a server on the loopback interface."""

import hashlib
import http.server
import threading
import time
from dataclasses import replace
from pathlib import Path

import ase.io
import pytest
from samples import SMALL_ORB, conformers

from autobatch.potentials import weights
from autobatch.potentials.entry import Download
from autobatch.potentials.models import ALIASES, MODELS

NAME = ALIASES["orb-v3"]


class Storage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = b"<html>Log in</html>" if self.path == "/portal" else SMALL_ORB.read_bytes()
        if self.path == "/silent":
            time.sleep(1)
        elif self.path == "/forbidden":
            self.send_error(403)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:5000] if self.path == "/cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def publish(monkeypatch, tmp_path):
    """Move the default model's weights to a path on the loopback server."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Storage)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(weights, "MAX_SILENT_SECONDS", 0.3)
    ase.io.write("in.xyz", conformers(1))

    def at(path):
        url = f"http://127.0.0.1:{server.server_port}{path}"
        monkeypatch.setitem(MODELS, NAME, replace(MODELS[NAME], checkpoint=Download(url, 100)))
        return server

    yield at
    server.shutdown()
    server.server_close()


def listed(relax):
    return next(line for line in relax("models").stdout.splitlines() if line.startswith(NAME))


def test_weights_are_downloaded_once(publish, relax):
    server = publish("/orb.ckpt")
    assert "download" in listed(relax)
    first = relax("run", "in.xyz")
    assert first.returncode == 0
    assert "Downloading the weights" in first.stderr
    assert relax("run", "in.xyz", "-o", "again.xyz").returncode == 0
    assert server.requests == ["/orb.ckpt"]
    assert "at hand" in listed(relax)


@pytest.mark.parametrize("path", ["/forbidden", "/cut", "/silent", "/portal", "closed"])
def test_a_failed_download_names_the_ways_out_and_leaves_nothing(path, publish, relax):
    server = publish("/" + path.lstrip("/"))
    if path == "closed":
        server.shutdown()
        server.server_close()
    done = relax("run", "in.xyz")
    assert done.returncode == 2
    assert all(word in done.stderr.splitlines()[-1] for word in ("--weights", "7net-0", "gfn2-xtb"))
    assert [p.name for p in Path().rglob("*") if p.is_file()] == ["in.xyz"]


@pytest.mark.parametrize("is_right", [True, False])
def test_a_download_is_held_to_its_makers_digest(is_right, publish, relax):
    publish("/orb.ckpt")
    digest = hashlib.sha256(SMALL_ORB.read_bytes() if is_right else b"").hexdigest()
    MODELS[NAME] = replace(MODELS[NAME], checkpoint=MODELS[NAME].checkpoint._replace(sha256=digest))
    done = relax("run", "in.xyz", "--single-point")
    assert (done.returncode, "SHA-256" in done.stderr) == ((0, False) if is_right else (2, True))
    assert bool(list(Path().rglob("*.ckpt*"))) == is_right


def test_weights_that_orb_models_has_cached_are_found(tmp_path, monkeypatch):
    from cached_path import resource_to_filename

    monkeypatch.setenv("CACHED_PATH_CACHE_ROOT", str(tmp_path))
    assert weights.weights_at_hand(MODELS[NAME]) is None
    theirs = tmp_path / resource_to_filename(MODELS[NAME].checkpoint.url, etag='"abc"')
    for suffix in ("", ".json", ".lock"):
        Path(f"{theirs}{suffix}").touch()
    assert weights.weights_at_hand(MODELS[NAME]) == theirs
