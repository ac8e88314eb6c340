"""Downloads, against a server of the test's own on loopback."""

import hashlib
import http.server
import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from workers.core.errors import WeightsError
from workers.models import weights

CONTENT = bytes(range(256)) * 4000
SETTINGS = {"config.json": b"{}", "preprocessor_config.json": b"{ }", "words.json": b"[]"}
FILES = SETTINGS | {"model.safetensors": CONTENT, "weights.pth": CONTENT}
REFUSALS = {
    "mistyped": (401, {"X-Error-Message": "Invalid username or password."}),
    "gated": (403, {"X-Error-Code": "GatedRepo"}),
    "expired": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
    "forbidden": (403, {}),
}
COMMIT = "a" * 40


class Publisher(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET(body=False)

    def do_GET(self, body=True):
        path = self.path.partition("?")[0]
        name = path.rpartition("/")[2]
        if path.startswith("/api/models/maker/model"):
            files = [
                {"rfilename": n, "path": n, "type": "file", "size": len(d), "oid": COMMIT}
                for n, d in FILES.items()
            ]
            listing = files if "/tree/" in path else {"id": "m", "sha": COMMIT, "siblings": files}
            data = json.dumps(listing).encode()
        elif name in FILES:
            data = FILES[name]
        else:
            status, headers = REFUSALS.get(name, (404, {}))
            self.send_response(status)
            for header in (headers | {"Content-Length": "0"}).items():
                self.send_header(*header)
            return self.end_headers()
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if body:
            self.wfile.write(data[start : self.server.cut if data is CONTENT else None])
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.cut, server.starts, server.url = None, [], f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    thread = threading.Thread(target=server.serve_forever, args=(0.05,))
    thread.start()
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


def fetch_in_child(*repos):
    """The hub's client reads its settings once, as it is imported."""
    code = (
        "import sys; from workers.models.weights import fetch_snapshot, WeightsError\n"
        "from workers.core.progress import listening\n"
        "for repo in sys.argv[1:]:\n"
        "    with listening(print):\n"
        "        try: print(fetch_snapshot(repo, ['*.json', '*.safetensors'], ['words.json']))\n"
        "        except WeightsError as error: print(error.message, error.remedy)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *repos], capture_output=True, text=True, env=os.environ
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_cut_download_continues_and_then_needs_no_network(publisher):
    url, publisher.cut = f"{publisher.url}/weights.pth", 300_000
    with pytest.raises(WeightsError, match=r"weights\.pth"):
        weights.fetch_url(url)
    assert not weights.url_cache_path(url).exists()
    publisher.cut = None
    assert weights.fetch_url(url).read_bytes() == CONTENT
    assert weights.fetch_url(url).read_bytes() == CONTENT
    assert publisher.starts == [0, 300_000]


def test_a_hub_model_downloads_with_progress_and_then_needs_no_network(publisher, tmp_path):
    lines = fetch_in_child("maker/model", "maker/model")
    folder = tmp_path / "hub" / "models--maker--model" / "snapshots" / COMMIT
    assert "Downloading maker/model" in lines[1]
    assert lines[-2:] == [str(folder)] * 2  # with no look-up between them
    assert {file.name for file in folder.iterdir()} == {*SETTINGS, "model.safetensors"}


def test_a_snapshot_that_another_tool_half_filled_is_completed(publisher, tmp_path):
    lacking = {"model1": "words.json", "model2": "preprocessor_config.json", "gated": "words.json"}
    for name, absent in lacking.items():
        repo = tmp_path / "hub" / f"models--maker--{name}"
        (repo / "snapshots" / COMMIT).mkdir(parents=True)
        (repo / "refs").mkdir()
        (repo / "refs" / "main").write_text(COMMIT)
        for file in FILES.keys() - {absent}:
            (repo / "snapshots" / COMMIT / file).write_bytes(FILES[file])
    lines = fetch_in_child(*(f"maker/{name}" for name in lacking))
    assert len(list(tmp_path.glob("hub/*--model?/snapshots/*/*"))) == 2 * len(FILES)
    assert "lacks words.json. Cannot download maker/gated: it is gated" in lines[-2]
    assert lines[-1].endswith(COMMIT)  # what is there may be enough


def test_each_refusal_is_named(publisher):
    lines = fetch_in_child(*(f"maker/{name}" for name in REFUSALS))[1::2]
    causes = "no such model. Check the id", "gated. Ask for", "your token", "access was refused"
    for line, cause in zip(lines, causes, strict=True):
        assert cause in line
        assert "connection" not in line
    with pytest.raises(WeightsError, match=r"absent\.pth: it is not there \(404\)"):
        weights.fetch_url(f"{publisher.url}/absent.pth")
    with (
        socket.socket() as closed,
        pytest.raises(WeightsError, match=r"h: Connection refused\.\nCheck"),
    ):
        closed.bind(("127.0.0.1", 0))
        weights.fetch_url(f"http://127.0.0.1:{closed.getsockname()[1]}/weights.pth")


def test_fingerprints_follow_content_not_place(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(CONTENT * 2)
    (tmp_path / "b" / "README.md").write_text("notes")
    before = weights.fingerprint(tmp_path / "a")
    assert weights.fingerprint(tmp_path / "b") == before
    (tmp_path / "a" / "model.safetensors").write_bytes(CONTENT[::-1] * 2)
    assert weights.fingerprint(tmp_path / "a") != before
