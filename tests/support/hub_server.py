"""A stand-in for the Hugging Face hub on loopback, with the replies that its client tells apart."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")
FILE = re.compile(r"/(?:datasets/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.gated = set()
        """Anyone may list these and read their card."""
        self.cut = set()
        """The files whose transfer breaks off half-way."""
        self.refusal = None
        """A status and a message, in reply to everything."""
        self.sent = []
        self.on_send = lambda name: None

    def add(self, name, files, commit=COMMIT):
        encoded = {
            key: each.encode() if isinstance(each, str) else each for key, each in files.items()
        }
        self.repositories[name] = commit, encoded


@contextmanager
def running_hub() -> Iterator[Hub]:
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.refusal:
            return self.refuse(*hub.refusal)
        found = API.fullmatch(path) or FILE.fullmatch(path)
        if not found or found[1] not in hub.repositories:
            # The hub does not tell a stranger whether a private repository exists.
            return self.refuse(401, "Invalid username or password.")
        name, action, revision = found.group(1, 2, 3)
        commit, files = hub.repositories[name]
        if revision not in (None, "main", commit):
            return self.refuse(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        if action == "tree":
            listed = [
                {"type": "file", "path": file, "size": len(content), "oid": _digest(content)}
                for file, content in files.items()
            ]
            return self.reply(200, json.dumps(listed).encode())
        if action != "resolve":
            return self.reply(200, json.dumps({"id": name, "sha": commit}).encode())

        file = found[4]
        if name in hub.gated and file != "README.md" and "Authorization" not in self.headers:
            return self.refuse(401, f"Access to {name} is restricted.", "GatedRepo")
        if file not in files:
            return self.refuse(404, "Entry not found", "EntryNotFound")
        if self.command == "GET":
            hub.on_send(file)
            hub.sent.append(file)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_digest(files[file])}"'}
        self.reply(200, files[file], headers, is_cut=file in hub.cut)

    do_HEAD = do_GET

    def refuse(self, status, message, code=None):
        headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        self.reply(status, json.dumps({"error": message}).encode(), headers)

    def reply(self, status, body, headers=None, is_cut=False):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass


def _digest(content):
    return hashlib.sha1(content).hexdigest()
