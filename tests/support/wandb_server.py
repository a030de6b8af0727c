"""As much of W&B's protocol as the real client needs to publish, served on the loopback address."""

import gzip
import json
import os
import re
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"
PROJECT = {"id": "p", "internalId": "p", "name": "pair", "entityName": "team"}
PROJECT["entity"] = {"id": "e", "name": "team"}
FEATURES = (
    "PROJECT_ARTIFACT_COLLECTION_MEMBERSHIP",
    "USE_ARTIFACT_WITH_ENTITY_AND_PROJECT_INFORMATION",
)
DATE = "2020-01-01T00:00:00"


class Server(ThreadingHTTPServer):
    """Each method that is named after a GraphQL operation answers it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.artifacts, self.views = {}, [], {}
        self.lines = defaultdict(dict)
        self.heard, self.uploaded = [], {}
        self.username = "first"
        # A request whose path or body holds this gets a 403. One with `ignored` is dropped.
        self.refused = self.ignored = None

    def names(self, job_type):
        return [name for name, run in self.runs.items() if run.get("jobType") == job_type]

    def history(self, name):
        return [_public(line) for _, line in sorted(self.lines[name, HISTORY].items())]

    def rows(self, job_type):
        return [self.history(name) for name in self.names(job_type)]

    def config(self, name):
        stored = json.loads(self.runs[name]["config"])
        return {key: each["value"] for key, each in stored.items() if key[0] != "_"}

    def panels(self, view):
        """Each panel's settings, with the runs that its filter selects and their grouping."""
        for block in json.loads(view["spec"])["blocks"]:
            if grid := block.get("metadata"):
                (runs,) = grid["runSets"]
                (rule,) = runs["filters"]["filters"]
                assert (rule["key"], rule["op"]) == ({"section": "run", "name": "name"}, "IN")
                assert rule["value"] and set(rule["value"]) <= self.runs.keys()
                for panel in grid["panelBankSectionConfig"]["panels"]:
                    yield panel["config"], rule["value"], runs["grouping"]

    def blank_panels(self, view):
        """The keys that a panel wants of a run, which the run never logged in one row."""
        blank = []
        for config, names, grouping in self.panels(view):
            keys = config.get("mediaKeys") or [config["xAxis"], *config["metrics"]]
            groups = {each["name"].removesuffix(".value") for each in grouping}
            for name in names:
                is_logged = any(row.keys() >= set(keys) for row in self.history(name))
                if not (is_logged and groups <= self.config(name).keys()):
                    blank.append((name, keys))
        return blank

    def summary(self, name):
        lines = self.lines[name, SUMMARY]
        return lines[max(lines)] if lines else "{}"

    def answer(self, path, body):
        if path.endswith("/file_stream"):
            for file, chunk in json.loads(body).get("files", {}).items():
                if file != self.ignored:
                    lines = enumerate(chunk["content"], chunk["offset"])
                    self.lines[path.split("/")[-2], file].update(lines)
        if path.startswith(("/files/", "/blobs/")):
            self.uploaded[path] = body
        if path != "/graphql":
            return {}
        request = json.loads(body)
        name = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
        given = request.get("variables") or {}
        if hasattr(self, name):
            return {"data": getattr(self, name)(given.get("input", given))}
        viewer = {"id": "u", "entity": "team", "username": self.username, "flags": "{}"}
        viewer |= {"name": self.username}
        viewer |= {"email": None, "admin": False, "deletedAt": None, "teams": {"edges": []}}
        return {"data": {"viewer": viewer} if "viewer" in request["query"] else {}}

    def ServerFeaturesQuery(self, _):
        return {"serverInfo": {"features": [{"name": n, "isEnabled": True} for n in FEATURES]}}

    def UpsertBucket(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, {"id": name, "name": name, "config": "{}"})
        run |= {key: value for key, value in given.items() if value}
        return {"upsertBucket": {"bucket": run | {"project": PROJECT}}}

    def RunResumeStatus(self, given):
        name = given["name"]
        rows = self.lines[name, HISTORY]
        state = {
            "historyLineCount": len(rows),
            "historyTail": json.dumps([rows[max(rows)]] if rows else []),
            "summaryMetrics": self.summary(name),
            "eventsTail": "[]",
            "eventsLineCount": 0,
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }
        return {"model": PROJECT | {"bucket": self.runs.get(name) and self.runs[name] | state}}

    def CreateRunFiles(self, given):
        folder = f"{self.url}/files/{given['run']}"
        files = [{"name": name, "uploadUrl": f"{folder}/{name}"} for name in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def RunFiles(self, given):
        paths = [f"/files/{given['name']}/{name}" for name in given["fileNames"]]
        files = [{"md5": "d" if path in self.uploaded else "0"} for path in paths]
        return {"project": {"run": {"files": _page(files)}}}

    def CreateArtifact(self, given):
        self.artifacts.append(given)
        made = {"id": str(len(self.artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": made}}

    def CreateArtifactManifest(self, _):
        manifest = {"id": "m", "file": {"uploadUrl": f"{self.url}/manifests", "uploadHeaders": []}}
        return {"createArtifactManifest": {"artifactManifest": manifest}}

    def UpdateArtifactManifest(self, given):
        (answer,) = self.CreateArtifactManifest(given).values()
        return {"updateArtifactManifest": answer}

    def CreateArtifactFiles(self, given):
        nodes = [
            {"uploadUrl": f"{self.url}/blobs/{file['name']}", "uploadHeaders": []}
            | {"artifact": {"id": file["artifactID"]}}
            for file in given["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": each} for each in nodes]}}}

    def CommitArtifact(self, given):
        self.artifacts[int(given["artifactID"])]["committed"] = True
        return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": "d"}}}

    def ArtifactByID(self, given):
        stored = self.artifacts[int(given["id"])]
        collection = {"__typename": "ArtifactSequence", "project": PROJECT}
        collection["name"] = stored["artifactCollectionName"]
        artifact = dict.fromkeys(("description", "metadata", "historyStep", "updatedAt")) | {
            "__typename": "Artifact",
            "id": given["id"],
            "versionIndex": int(given["id"]),
            "artifactSequence": collection,
            "artifactType": {"name": stored["artifactTypeName"]},
            "digest": stored["digest"],
            "digestAlgorithm": "MANIFEST_MD5",
            "state": "COMMITTED",
            "createdAt": DATE,
            "commitHash": "c",
            "ttlDurationSeconds": -2,
            "ttlIsInherited": False,
            "size": 1,
            "fileCount": 1,
            "tags": [],
            "aliases": [],
        }
        return {"artifact": artifact}

    def ArtifactMembershipByName(self, given):
        artifact = self.ArtifactByID({"id": given["name"].rpartition(":v")[2]})["artifact"]
        membership = artifact | {"__typename": "ArtifactCollectionMembership", "artifact": artifact}
        membership["artifactCollection"] = artifact["artifactSequence"]
        return {"project": {"artifactCollectionMembership": membership}}

    def ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def UseArtifact(self, given):
        return {"useArtifact": {"artifact": {"id": given["artifactID"], "digest": "d"}}}

    def ClientIDMapping(self, _):
        return {"clientIDMapping": {"serverID": "0"}}

    def GetProjects(self, _):
        more = {"__typename": "Project", "createdAt": DATE}
        return {"models": _page([PROJECT | more | {"isBenchmark": False, "user": None}])}

    def ProjectViews(self, _):
        return {"project": {"allViews": _page(self.views.values())}}

    def upsertView(self, given):
        view = given | {"id": given["id"] or f"view{len(self.views)}", "project": PROJECT}
        author = self.views.get(view["id"], {}).get("user", {"username": self.username})
        self.views[view["id"]] = view | {"user": author}
        return {"upsertView": {"view": view}}


@pytest.fixture(name="server")
def on_loopback(no_account, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pair.study.tracking.publish.CONFIRM_SECONDS", 0)
    with Server() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=server.url, WANDB_API_KEY="0" * 40)
        yield server
        server.shutdown()


def _page(nodes):
    end = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}
    return {"edges": [{"node": node, "cursor": "c"} for node in nodes], "pageInfo": end}


def _public(line):
    return {name: value for name, value in json.loads(line).items() if name[0] != "_"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self._body(), self.server
        server.heard.append(body)
        is_refused = server.refused and server.refused.encode() in self.path.encode() + body
        answer = {"error": "refused"} if is_refused else server.answer(self.path, body)
        text = json.dumps(answer).encode()
        self.send_response(403 if is_refused else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def log_message(self, *_):
        pass
