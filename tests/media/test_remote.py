"""URLs, against a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.media import image_bytes
from support.rows import chat, write_jsonl
from vllint.media import remote


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    requests, finished = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if self.path == "/silent":
                finished.wait(5)
                return
            self.send_response({"/gone": 404, "/busy": 503, "/to-file": 302}.get(self.path, 200))
            self.send_header("Location", "file:///absent.png")
            self.end_headers()
            self.wfile.write({"/large": bytes(20_000), "/page": b"<html>"}.get(self.path, image_bytes(512, 448)))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield (lambda path: chat("<image>", images=[f"http://127.0.0.1:{running.server_port}/{path}"])), requests
        finished.set()
        running.shutdown()


def test_nothing_is_fetched_unless_asked(vllint, scan, server, tmp_path):
    row, requests = server
    assert "--allow-remote" in scan([row("gone")]).unchecked["missing-media"]
    vllint("scan", tmp_path / "data.jsonl", "--format", "html", "--max-length", 1)
    assert requests == []


@pytest.mark.parametrize("engine", ["fast", "processor"])
def test_a_fetched_image_is_measured(vllint, server, tmp_path, engine):
    data = write_jsonl(tmp_path / "data.jsonl", [server[0]("a é.png")])
    assert vllint("count", data, "--allow-remote", "--engine", engine).lines[0]["media"][0]["tokens"] == 224


@pytest.mark.parametrize(
    ("path", "errors"),
    [
        ("gone", ["missing-media"]),
        ("page", ["unreadable-media"]),
        ("busy", []),
        ("silent", []),
        ("large", []),
        ("to-file", []),
    ],
)
def test_what_goes_wrong_is_an_error_or_not_checked(scan, server, monkeypatch, path, errors):
    monkeypatch.setattr(remote, "TIMEOUT", 0.5)
    monkeypatch.setattr(remote, "MAX_BYTES", 10_000)
    result = scan([server[0](path)], "--allow-remote")
    assert result.errors == errors and ("missing-media" in result.unchecked) == (not errors)
