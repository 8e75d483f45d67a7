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
        self.stream_status, self.loses_rows = 200, False
        self.stored = defaultdict(lambda: {"history": {}, "exits": [], "files": []})
        self.refusals = defaultdict(list)  # by operation, or PUT: the next answers' status and text
        self.deleted, self.stopped = set(), set()  # run ids
        self.sweep, self.trials = None, []  # a W&B sweep, and the arguments left to hand out
        self.empty_projects = set()  # each as its entity and its name
        self.views, self.artifacts, self.unknown = {}, [], []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        pass  # a client that gives up drops its connections

    def runs_in(self, project, entity="team"):
        return {
            key[2]: run for key, run in list(self.stored.items()) if key[:2] == (entity, project)
        }

    @property
    def runs(self):
        return self.runs_in("lmexp")

    def stream(self, place, body):
        run, files = self.stored[place], body.get("files", {})
        if (chunk := files.get("wandb-history.jsonl")) and not self.loses_rows:
            run["history"] |= dict(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            run["summary"] = json.loads(chunk["content"][-1])
        if body.get("complete"):
            run["exits"].append(body["exitcode"])
        return {"stopped": place[2] in self.stopped}

    def admit(self, operation):
        if self.refusals[operation]:
            raise Refusal(*self.refusals[operation].pop(0))

    def graphql(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        self.admit(operation)
        entity = given.get("entity") or given.get("entityName") or "team"
        where = entity, given.get("project") or given.get("projectName") or "uncategorized"
        project = {"name": where[1], "entity": {"name": entity}}
        match operation:
            case "UpsertBucket":
                name = given.get("name") or given["id"]
                if "/" in name:  # the server's own id, which later updates use
                    *where, name = name.split("/")
                    project = {"name": where[1], "entity": {"name": where[0]}}
                if name in self.deleted:
                    raise Refusal(
                        409, f"run {name} was previously created and deleted; try a new run id"
                    )
                self.stored[*where, name] |= {key: value for key, value in given.items() if value}
                bucket = {"id": "/".join([*where, name]), "name": name, "project": project}
                return {"upsertBucket": {"bucket": bucket}}
            case "CreateRunFiles":
                self.stored[*where, given["run"]]["files"] += given["files"]
                files = [{"name": f, "uploadUrl": f"{self.url}/put"} for f in given["files"]]
                return {"createRunFiles": {"uploadHeaders": [], "files": files}}
            case "Viewer" | "GetDefaultEntity":
                return {"viewer": {"id": "1", "entity": "team", "username": "user"}}
            case "RunResumeStatus":
                if not (run := self.stored.get((*where, given["name"]))):
                    return {"model": project | {"bucket": None}}
                rows = [json.dumps(row) for row in run["history"].values()]
                bucket = dict.fromkeys(("config", "summaryMetrics"), "{}") | {
                    "id": "/".join([*where, given["name"]]),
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
            case "RunStoppedStatus":
                return {"project": {"run": {"stopped": given["runId"] in self.stopped}}}
            case "UpsertSweep":
                self.sweep = {
                    "id": "1",
                    "name": "sweep1",
                    "config": given["config"],
                    "where": where,
                }
                sweep = {"name": "sweep1", "project": project | {"id": "1"}}
                return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}
            case "SweepWithRuns":
                return {
                    "project": {"sweep": self.sweep | {"state": "RUNNING", "runs": {"edges": []}}}
                }
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent1"}}}
            case "Heartbeat":
                commands = [] if json.loads(given["runState"]) else [self.next_command()]
                return {
                    "agentHeartbeat": {"agent": {"id": "agent1"}, "commands": json.dumps(commands)}
                }
            case "Runs":
                return {"project": self.page_of_runs(where, given)}
            case "Run":
                return {"project": {"run": self.node(where, given["name"])}}
            case "RunSampledHistory":
                keys = json.loads(given["specs"][0])["keys"]
                rows = self.stored[*where, given["name"]]["history"].values()
                sampled = [{k: row[k] for k in keys} for row in rows if row.keys() >= set(keys)]
                return {"project": {"run": {"sampledHistory": [sampled]}}}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": []}}
        self.unknown.append((operation, query, given))
        return {}

    def page_of_runs(self, where, given):
        """A project that does not exist, or that the user may not see, is null."""
        names = list(self.runs_in(where[1], where[0]))
        if not names and where not in self.empty_projects:
            return None
        start = int(given.get("cursor") or 0)
        end = start + given["perPage"]
        edges = [
            {"node": self.node(where, name), "cursor": str(place)}
            for place, name in enumerate(names[start:end], start + 1)
        ]
        page = {"endCursor": str(end), "hasNextPage": end < len(names)}
        return {"runCount": len(names), "runs": {"edges": edges, "pageInfo": page}}

    def node(self, where, name):
        run = self.stored[*where, name]
        state = "running"
        if run["exits"]:
            state = "failed" if run["exits"][-1] else "finished"
        return {
            "id": "/".join([*where, name]),
            "name": name,
            "displayName": run.get("displayName"),
            "state": state,
            "config": run.get("config", "{}"),
            "summaryMetrics": json.dumps(run.get("summary", {})),
        }

    def next_command(self):
        if not self.trials:
            return {"type": "exit"}
        arguments = {key: {"value": value} for key, value in self.trials.pop(0).items()}
        return {
            "type": "run",
            "run_id": f"trial{len(self.trials)}",
            "program": "",
            "args": arguments,
        }


class Refusal(Exception):
    """An HTTP status and its message."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, answer, status = self.server, {}, self.server.status
        server.requests += 1
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(server.delay)
        if server.status == 200 and self.command == "POST":
            body = json.loads(gzip.decompress(raw) if self.headers["Content-Encoding"] else raw)
            if self.path.endswith("file_stream"):
                if (status := server.stream_status) == 200:
                    answer = server.stream(tuple(self.path.split("/")[-4:-1]), body)
            else:
                try:
                    answer = {"data": server.graphql(body["query"], body.get("variables") or {})}
                except Refusal as refusal:
                    status, answer = refusal.args[0], {"errors": [{"message": refusal.args[1]}]}
        elif server.status == 200 and server.refusals["PUT"]:
            status, _ = server.refusals["PUT"].pop(0)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


def config(logged):
    return {key: item["value"] for key, item in json.loads(logged["config"]).items()}


def steps(logged):
    return [row["_step"] for row in logged["history"].values() if "lr" in row]
