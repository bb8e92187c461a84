"""Loading by hub id, against a hub of our own on loopback."""

import hashlib
import json
import socket
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlparse

import pytest
from checkpoints import write_checkpoint
from commandline import in_subprocess
from servers import serving

COMMIT = "c0ffee" + "0" * 34


def hub_of(folder, fetched):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            files = sorted(folder.iterdir())
            if "/tree/" in path:
                listing = [
                    {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0" * 40}
                    for f in files
                ]
                body = json.dumps(listing).encode()
            elif path.startswith("/api/"):
                siblings = [{"rfilename": each.name} for each in files]
                body = json.dumps({"id": "lab/m", "sha": COMMIT, "siblings": siblings}).encode()
            else:
                fetched.add(path.rpartition("/")[2])
                body = (folder / path.rpartition("/")[2]).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    return Hub


@pytest.fixture
def run_against(tmp_path):
    def run(endpoint, *overrides):
        return in_subprocess(
            *("run", "limit=1", "gen_length=8", "workers=1", f"output_dir={tmp_path}/runs"),
            *overrides,
            HF_ENDPOINT=endpoint,
            HF_HOME=str(tmp_path / "home"),
            HF_HUB_OFFLINE="0",
            HF_HUB_DISABLE_XET="1",
        )

    return run


def test_a_hub_id_fetches_shards_and_no_code(tmp_path, run_against):
    folder, fetched = write_checkpoint(tmp_path / "remote", "dream"), set()
    (folder / "modeling_dream.py").write_text("raise SystemExit(1)")
    with serving(hub_of(folder, fetched)) as endpoint:
        done = run_against(endpoint, "model=dream_7b_instruct", "model.source=lab/m")
    assert done.returncode == 0, done.stderr
    assert {"model-0.safetensors", "model-1.safetensors"} < fetched
    assert "modeling_dream.py" not in fetched
    [manifest] = (tmp_path / "runs").glob("*/run.json")
    assert json.loads(manifest.read_text())["model_revision"] == COMMIT


def test_an_unreachable_hub_gets_a_short_message(run_against):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        port = bound_but_deaf.getsockname()[1]
        done = run_against(f"http://127.0.0.1:{port}", "model=llada_8b_instruct")
    assert done.returncode == 1
    assert "Cannot fetch GSAI-ML/LLaDA-8B-Instruct" in done.stderr
    assert "Traceback" not in done.stderr
