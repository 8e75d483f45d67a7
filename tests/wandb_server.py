"""A stand-in for a wandb server on loopback: just enough for the real client to finish a run."""

import gzip
import json
import re
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789abcdef" * 2 + "deadbeef"


class Server(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}
        self.status, self.delay, self.requests = 200, 0, 0
        self.runs = defaultdict(lambda: {"history": {}, "exits": [], "files": []})
        self.views, self.artifacts, self.unknown = {}, [], []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        pass  # a client that gives up drops its connections

    def stream(self, name, body):
        run, files = self.runs[name], body.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            run["history"] |= dict(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            run["summary"] = json.loads(chunk["content"][-1])
        if body.get("complete"):
            run["exits"].append(body["exitcode"])
        return {}

    def graphql(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        project = {"name": given.get("project") or "lmexp", "entity": {"name": "team"}}
        match operation:
            case "UpsertBucket":
                name = given.get("name") or given["id"]
                self.runs[name] |= {key: value for key, value in given.items() if value}
                bucket = {"id": name, "name": name, "project": project}
                return {"upsertBucket": {"bucket": bucket}}
            case "CreateRunFiles":
                self.runs[given["run"]]["files"] += given["files"]
                files = [{"name": f, "uploadUrl": f"{self.url}/put"} for f in given["files"]]
                return {"createRunFiles": {"uploadHeaders": [], "files": files}}
            case "Viewer" | "GetDefaultEntity":
                return {"viewer": {"id": "1", "entity": "team", "username": "user"}}
            case "RunResumeStatus":
                rows = [json.dumps(row) for row in self.runs[given["name"]]["history"].values()]
                bucket = dict.fromkeys(("config", "summaryMetrics"), "{}") | {
                    "id": given["name"],
                    "historyLineCount": len(rows),
                    "historyTail": json.dumps(rows[-1:]),
                    "eventsTail": "[]",
                    "eventsLineCount": 0,
                    "logLineCount": 0,
                    "wandbConfig": '{"t": 1}',
                }
                return {"model": project | {"bucket": bucket}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "CreateArtifact":  # answered as one that the server has already
                self.artifacts.append(given["input"]["artifactCollectionName"])
                artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "UpsertView2":
                view = given | {"id": given.get("id") or str(len(self.views) + 1)}
                self.views[view["id"]] = view
                return {"upsertView": {"view": view}}
            case "View":
                edges = [{"node": view} for view in self.views.values()]
                return {"project": {"allViews": {"edges": edges}}}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": []}}
        self.unknown.append((operation, query, given))
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, answer = self.server, {}
        server.requests += 1
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(server.delay)
        if server.status == 200 and self.command == "POST":
            body = json.loads(gzip.decompress(raw) if self.headers["Content-Encoding"] else raw)
            if self.path.endswith("file_stream"):
                answer = server.stream(self.path.split("/")[-2], body)
            else:
                answer = {"data": server.graphql(body["query"], body.get("variables") or {})}
        content = json.dumps(answer).encode()
        self.send_response(server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
