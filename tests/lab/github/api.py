"""GitHub's HTTP API: tokens, rate limits, GraphQL and jobs' logs."""

import json
import math
import socketserver
import threading
import time
import traceback
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import graphql

from tests.lab import serving
from tests.lab.github import graph, published
from tests.lab.github.published import ApiError
from tests.lab.github.repository import now

_LOG_HOST = "logs.example.invalid"
_HOURLY_LIMIT = 5000  # a user's points in GraphQL, and apart from those, requests in REST
_LOG_CHUNK = 1 << 20
_SECONDARY = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."
_LOG_START = "##[group]Run make test\nmake test\nshell: /usr/bin/bash -e {0}\n##[endgroup]\n"
_LOG_ERRORS = {
    "failure": "##[error]Process completed with exit code 1.\n",
    "cancelled": "##[error]The operation was canceled.\n",
}
_LOG_END = "Post job cleanup.\n[command]/usr/bin/git version\nCleaning up orphan processes"


@dataclass
class _Reply:
    status: int
    body: object = ()  # a dict for JSON, or pieces of text
    headers: dict = field(default_factory=dict)


@dataclass
class _Budget:
    used: int = 0
    reset: float = 0


def _log(job):
    stamp = now().replace("Z", ".0000000Z ")
    yield "\ufeff" + stamp
    ending = _LOG_ERRORS.get(job.state, "") + _LOG_END
    if job.log and not job.log.endswith("\n"):
        ending = "\n" + ending
    for text in (_LOG_START, job.log, ending):
        for start in range(0, len(text), _LOG_CHUNK):
            yield text[start : start + _LOG_CHUNK].replace("\n", "\n" + stamp)
    yield "\n"


class Api:
    def __init__(self, forge):
        self._forge, self.loses_next_reply = forge, False
        self._budgets = {"graphql": _Budget(), "core": _Budget()}
        self._secondary_until, self._signed_logs = 0, {}
        if forge.host == "github.com":
            self._product, self._host, self._graphql, self._rest = "cloud", "api.github.com", "/graphql", ""
        else:
            self._product, self._host = "enterprise", forge.host
            self._graphql, self._rest = "/api/graphql", "/api/v3"

    def limit(self, kind, seconds):
        if kind == "primary":
            self._budgets = {name: _Budget(_HOURLY_LIMIT, time.time() + seconds) for name in self._budgets}
        else:
            assert kind == "secondary"
            self._secondary_until = time.time() + seconds

    def answer(self, method, target, headers, body):
        with self._forge.lock:
            try:
                return self._route(method, urlsplit(target), headers, body)
            except Exception:
                return self._violation(500, traceback.format_exc())

    def _violation(self, status, message):
        self._forge.violations.append(message)
        return _Reply(status, {"message": message})

    def _route(self, method, url, headers, body):
        if headers["Host"] == _LOG_HOST:
            if "Authorization" in headers:
                return self._violation(400, "the token was sent to the host of the logs")
            return _Reply(200, _log(self._signed_logs[url.path]), {"Content-Type": "text/plain"})
        self._forge.requests += 1
        if headers["Host"] != self._host:
            return self._violation(404, f"a request for {headers['Host']}")
        token = headers.get("Authorization", "").rpartition(" ")[2]
        viewer = next((user for user, own in self._forge.tokens.items() if own == token), None)
        if not viewer:
            return _Reply(401, {"message": "Bad credentials", "status": "401"})
        resource = "graphql" if (method, url.path) == ("POST", self._graphql) else "core"
        budget = self._budgets[resource]
        if time.time() >= budget.reset:
            budget.used, budget.reset = 0, time.time() + 3600
        exceeded = {"message": "API rate limit exceeded for user ID 1."}
        if (wait := self._secondary_until - time.time()) > 0:
            reply = _Reply(403, {"message": _SECONDARY}, {"Retry-After": math.ceil(wait)})
        elif budget.used >= _HOURLY_LIMIT and resource == "graphql":
            reply = _Reply(200, {"errors": [{"type": "RATE_LIMITED", **exceeded}]})
        elif budget.used >= _HOURLY_LIMIT:
            reply = _Reply(403, exceeded)
        elif resource == "graphql":
            reply = self._answer_graphql(viewer, json.loads(body), budget)
        else:
            budget.used += 1
            reply = self._answer_rest(method, url)
        if reply.status != 502:
            reply.headers |= {
                "X-RateLimit-Limit": _HOURLY_LIMIT,
                "X-RateLimit-Remaining": max(0, _HOURLY_LIMIT - budget.used),
                "X-RateLimit-Used": budget.used,
                "X-RateLimit-Reset": math.ceil(budget.reset),
                "X-RateLimit-Resource": resource,
            }
        return reply

    def _answer_graphql(self, viewer, request, budget):
        variables, name = request.get("variables") or {}, request.get("operationName")
        try:
            document = published.parse(request["query"])
            operation = graphql.get_operation_ast(document, name)
            points = published.points(document, operation, variables)
        except (graphql.GraphQLError, ApiError) as error:
            self._forge.violations.append(str(error))
            shown = (
                {"type": error.kind, "message": str(error)} if type(error) is ApiError else error.formatted
            )
            return _Reply(200, {"errors": [shown]})
        budget.used += points
        self._forge.points += points
        result = graphql.execute_sync(
            published.schema(),
            document,
            graph.Graph(self._forge, viewer).root,
            variable_values=variables,
            operation_name=name,
            field_resolver=graph.resolve,
        )
        body = {"data": result.data}
        for error in result.errors or ():
            shown = dict(error.formatted)
            if isinstance(error.original_error, ApiError):
                shown["type"] = error.original_error.kind
            else:
                self._forge.violations.append(str(error))
            body.setdefault("errors", []).append(shown)
        if self.loses_next_reply and operation.operation is graphql.OperationType.MUTATION:
            self.loses_next_reply = False
            return _Reply(502, ["<html><h1>502 Bad Gateway</h1></html>\n"], {"Content-Type": "text/html"})
        return _Reply(200, body)

    def _answer_rest(self, method, url):
        if not url.path.startswith(f"{self._rest}/"):
            return self._violation(404, f"{url.path} is outside {self._rest}")
        try:
            path = url.path.removeprefix(self._rest)
            operation, parameters = published.rest_operation(self._product, method, path, url.query)
        except ValueError as error:
            return self._violation(404, str(error))
        reply = {published.JOB_LOGS: self._job_logs}[operation["path"]](**parameters)
        assert reply.status in published.COMMON_STATUSES or str(reply.status) in operation["responses"]
        return reply

    def _job_logs(self, owner, repo, job_id):
        repository = self._forge.repositories.get(f"{owner}/{repo}".lower())
        jobs = repository.jobs if repository else ()
        job = next((each for each in jobs if each.database_id == int(job_id)), None)
        if not job or job.state in ("pending", "skipped"):
            return _Reply(404, {"message": "Not Found", "status": "404"})
        if repository.logs_expired:
            return _Reply(410, {"message": "Gone", "status": "410"})
        self._signed_logs[f"/{job.id}"] = job
        return _Reply(302, headers={"Location": f"https://{_LOG_HOST}/{job.id}?signature=dummy"})


class _Handler(serving.Handler):
    protocol_version = "HTTP/1.1"

    def _answer(self):
        reply = self.server.api.answer(self.command, self.path, self.headers, self.body())
        pieces = reply.body
        if isinstance(pieces, dict):
            pieces = [json.dumps(pieces, ensure_ascii=False)]
            reply.headers["Content-Type"] = "application/json; charset=utf-8"
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = _answer


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128  # when the queue is full, gh fails at once

    def __init__(self, path, api):
        super().__init__(str(path), _Handler)
        self.api = api
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
