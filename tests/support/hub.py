"""A stand-in for the Hugging Face Hub on loopback, with as much of its protocol as the real clients use."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/(models|datasets)/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/(?:(datasets)/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub(ThreadingHTTPServer):
    """The server. Tests `push` repositories to it, and read the `requests` that it got."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # by repository, then by branch or commit: the commit and its files
        self.gated, self.private = {}, {}  # by repository: the token that opens it
        self.requests = []  # each one's method and path
        self.fault = lambda path: None  # a status to answer with; 0 hangs up
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, repository, files, branch="main"):
        files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions.setdefault(repository, {}).update({branch: (commit, files), commit: (commit, files)})
        return commit

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Answers the routes for a repository's info, tree and files."""

    def log_message(self, *_):
        pass

    def answer(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        hub.requests.append((self.command, path))
        if (status := hub.fault(path)) is not None:
            return self.send(status) if status else None
        route = _API.fullmatch(path) or _FILE.fullmatch(path)
        if route is None:
            return self.send(404)
        _, repository, action, revision, inner = (part and unquote(part) for part in route.groups())
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if repository not in hub.revisions or hub.private.get(repository, token) != token:
            return self.send(401, code="RepoNotFound")
        if (revision or "main") not in hub.revisions[repository]:
            return self.send(404, code="RevisionNotFound")
        commit, files = hub.revisions[repository][revision or "main"]
        if action == "resolve":
            if hub.gated.get(repository, token) != token:
                return self.send(401, code="GatedRepo")
            return self.send_file(files.get(inner), commit)
        entries = _entries(files)
        if action == "paths-info":
            asked = [unquote(pair.partition("=")[2]) for pair in body.split("&") if pair.startswith("paths=")]
            return self.send_json([entries[name] for name in asked if name in entries])
        if action == "tree":
            if inner and entries.get(inner, {}).get("type") != "directory":
                return self.send(404, code="EntryNotFound")
            prefix, is_deep = f"{inner}/" if inner else "", "recursive=true" in self.path.lower()
            below = [name for name in entries if name.startswith(prefix)]
            return self.send_json([entries[name] for name in below if is_deep or "/" not in name[len(prefix) :]])
        return self.send_json({"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    do_GET = do_HEAD = do_POST = answer

    def send_file(self, data, commit):
        if data is None:
            return self.send(404, code="EntryNotFound", headers={"X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.send(206, data[int(span[1]) : int(span[2] or len(data)) + 1], headers=headers)
        return self.send(200, data, headers=headers)

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), headers={"Content-Type": "application/json"})

    def send(self, status, data=b"", code=None, headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(data), "X-Error-Code": code} | dict(headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


def _entries(files):
    entries = {}
    for name, data in files.items():
        oid = hashlib.sha1(data).hexdigest()
        entries[name] = {"type": "file", "path": name, "size": len(data), "oid": oid}
        while name := name.rpartition("/")[0]:
            entries[name] = {"type": "directory", "path": name, "oid": oid}
    return entries
