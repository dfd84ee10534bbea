"""A real Gitea on loopback, with a runner for its Actions. `github/` has the same interface.

`author` and `reviewer` may write to a repository, and `outsider` may only read. `admin` sets things up.
"""

import base64
import contextlib
import functools
import itertools
import json
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import urllib.error
import urllib.request
from datetime import UTC, datetime
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.parse import unquote, urlencode

import psutil
import pytest

from tests.lab import pythons
from tests.lab.files import made_once
from tests.lab.sshd import SYSTEM_PATH
from tests.lab.waiting import DEADLINE, eventually

# A commit needs these files, and has to be the tip of a push, before `job` can finish its job `test`.
WORKFLOW = {
    ".github/workflows/ci.yml": (
        "name: CI\non: push\njobs:\n  test:\n    runs-on: lab\n    steps:\n      - run: make test\n"
    )
}
_VERSION = "1.25.5"
_USERS = ("author", "reviewer", "outsider")
_SCOPES = ["write:repository", "write:issue", "read:user", "read:organization"]
_PASSWORD = "dummy-password"
_REVIEW_EVENTS = {
    "approved": "APPROVED",
    "changes_requested": "REQUEST_CHANGES",
    "commented": "COMMENT",
    "pending": "PENDING",
}
_SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
AUTO_MIGRATION = {migrate}
[repository]
ROOT = repositories
[security]
INSTALL_LOCK = true
INTERNAL_TOKEN = dummy-internal-token
PASSWORD_HASH_ALGO = pbkdf2$1$16
[oauth2]
ENABLED = false
JWT_SECRET = ZHVtbXlkdW1teWR1bW15ZHVtbXlkdW1teWR1bW15ZHU
[actions]
ENABLED = true
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[i18n]
LANGS = en-US
NAMES = English
[cron.update_checker]
ENABLED = false
[mirror]
ENABLED = false
[packages]
ENABLED = false
[log]
LEVEL = Warn
"""


@functools.cache
def program():
    if not shutil.which("micromamba"):
        pytest.skip("Gitea comes from conda-forge, which needs micromamba")
    return pythons.from_conda_forge(f"gitea-{_VERSION}", f"gitea={_VERSION}") / "gitea"


def installed():
    """A folder with a database that has the accounts, and with their tokens."""
    program()
    return made_once("gitea", Path(__file__).read_bytes(), _prepare)


def _prepare(folder):
    server = _Server(folder / "server", migrate=True)
    server.start()
    try:
        tokens = {}
        account = ["--username", "admin", "--email", "admin@example.invalid", "--password", _PASSWORD]
        server.run("admin", "user", "create", "--admin", *account).communicate()
        for user in ("admin", *_USERS):
            if user != "admin":
                account = {"username": user, "email": f"{user}@example.invalid", "password": _PASSWORD}
                account["must_change_password"] = False
                server.call("POST", "/api/v1/admin/users", account, _basic("admin"))
            scopes = ["all"] if user == "admin" else _SCOPES
            wanted = {"name": "lab", "scopes": scopes}
            tokens[user] = server.call("POST", f"/api/v1/users/{user}/tokens", wanted, _basic(user))["sha1"]
        server.call("POST", "/api/v1/orgs", {"username": "team"}, _basic("admin"))
        path = "/api/v1/admin/actions/runners/registration-token"
        tokens["runner"] = server.call("POST", path, {}, _basic("admin"))["token"]
    finally:
        server.stop()
    # Or the id of a run, of its job and of its task would all equal its number, and hide a mix-up.
    with contextlib.closing(sqlite3.connect(server.folder / "gitea.db")) as database, database:
        starts = {"action_run": 1000, "action_run_job": 2000, "action_task": 3000}
        database.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", starts.items())
    (folder / "tokens.json").write_text(json.dumps(tokens))
    for path in server.folder.glob("gitea.db*"):
        path.rename(folder / path.name)
    shutil.rmtree(server.folder)


def _basic(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{_PASSWORD}".encode()).decode()}


def _opener(*handlers):
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers)


class _Server:
    def __init__(self, folder, migrate=False):
        folder.mkdir()
        self.folder, self._migrate = folder, migrate
        self._process, self._opener = None, _opener()
        self.port = self.url = None

    def run(self, *arguments):
        env = {"PATH": SYSTEM_PATH, "HOME": str(self.folder), "GITEA_WORK_DIR": str(self.folder)}
        # Its hooks inherit these. Collecting garbage is much of each one's start.
        env |= {"GOGC": "off", "GOMEMLIMIT": "400MiB", "GOMAXPROCS": "2"}
        argv = [program(), "--config", self.folder / "app.ini", *arguments]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                argv, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def start(self):
        is_new = self.port is None
        if is_new:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            self.url = f"http://127.0.0.1:{self.port}"
        log = self.folder / "log"
        log.write_text("")
        (self.folder / "app.ini").write_text(_SETTINGS.format(port=self.port, migrate=self._migrate))
        self._process = self.run("web")
        eventually(lambda: self._process.poll() is not None or self._listens(), log.read_text)
        if self._process.poll() is not None:
            assert is_new and "address already in use" in log.read_text(), log.read_text()
            self.port = None
            self.start()

    def _listens(self):
        """Whether this process has the port, which another may have taken since it was chosen."""
        try:
            sockets = psutil.Process(self._process.pid).net_connections("tcp")
        except psutil.Error:
            return False
        return any(each.status == psutil.CONN_LISTEN for each in sockets)

    def stop(self):
        """Kills it, as an orderly end takes seconds. The git commands that it started go with it."""
        if self._process.poll() is not None:
            return
        process = psutil.Process(self._process.pid)
        process.suspend()
        for each in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self._process.wait()

    def call(self, method, path, body, headers, retry=()):
        """The reply's JSON. It returns False for a status in `retry`."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | headers
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=DEADLINE) as reply:
                return json.loads(reply.read() or "true")
        except urllib.error.HTTPError as error:
            with error:
                assert error.code in retry, f"{method} {path}: {error.code} {error.read().decode()}"
            return False


class _Runner:
    """Takes every job that is waiting, and holds it until a test says how it ends."""

    def __init__(self, server, token):
        self._server, self._headers, self._held = server, {}, []
        described = {"version": "lab", "labels": ["lab"]}
        runner = self._call("Register", name="lab", token=token, **described)["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        self._call("Declare", **described)

    def _call(self, method, **body):
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        return self._server.call("POST", path, body, self._headers)

    def tasks(self, repository, commit, name):
        while task := self._call("FetchTask").get("task"):
            self._held.append(task)
        wanted = {"repository": repository, "sha": commit, "job": name}
        return [task for task in self._held if wanted.items() <= task["context"].items()]

    def finish(self, task, state, log):
        self._held.remove(task)
        now = datetime.now(UTC).isoformat()
        rows = [{"time": now, "content": line} for line in log.splitlines() or [""]]
        self._call("UpdateLog", taskId=task["id"], index=0, rows=rows, noMore=True)
        ended = {"result": f"RESULT_{state.upper()}", "startedAt": now, "stoppedAt": now}
        step = {"id": 0, "logIndex": 0, "logLength": len(rows), **ended}
        self._call("UpdateTask", state={"id": task["id"], "steps": [step], **ended})


class Gitea:
    kind = "gitea"

    def __init__(self, lab):
        prepared = installed()
        self.lab, self._homes, self._sessions = lab, [], {}
        self.server = _Server(Path(tempfile.mkdtemp(prefix="gitea-", dir=lab.folder), "server"))
        for path in prepared.glob("gitea.db*"):
            shutil.copy(path, self.server.folder)
        self.server.start()
        self.tokens = json.loads((prepared / "tokens.json").read_text())
        self.url, self.token = self.server.url, self.tokens["author"]
        self.sign_in(lab.laptop)

    def start(self):
        self.server.start()

    def stop(self):
        self._sessions.clear()
        self.server.stop()

    def close(self):
        self.stop()

    def sign_in(self, home):
        self._homes.append(Path(home))
        # Without the name, git would go on as whoever last pushed to a URL from `url_for`.
        for key, value in (("credential.helper", "store"), (f"credential.{self.url}.username", "author")):
            self.lab.git("config", "--file", Path(home, ".gitconfig"), key, value)
        with Path(home, ".git-credentials").open("a") as file:
            file.write(self.url_for("author") + "\n")

    def sign_out(self):
        for home in self._homes:
            path = home / ".git-credentials"
            lines = path.read_text().splitlines(keepends=True)
            # git writes the port's colon as %3a when it stores the line again.
            address = self.url.removeprefix("http://")
            path.write_text("".join(line for line in lines if f"@{address}" not in unquote(line)))

    def url_for(self, user):
        return self.url.replace("://", f"://{user}:{self.tokens[user]}@")

    def repository(self, name="app", writable=True):
        self.api("POST", "/orgs/team/repos", {"name": name, "default_branch": "main"})
        for user in ("author", "reviewer") if writable else ("reviewer",):
            self.api("PUT", f"/repos/team/{name}/collaborators/{user}", {"permission": "write"})
        return Repository(self, f"team/{name}")

    def api(self, method, path, body=None, by="admin", retry=()):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        return self.server.call(method, f"/api/v1{path}", body, headers, retry)

    def submit(self, path, by="reviewer", **form):
        """Posts a form as a browser does, for what the API lacks."""
        if by not in self._sessions:
            cookies = CookieJar()
            self._sessions[by] = _opener(urllib.request.HTTPCookieProcessor(cookies)), cookies
            self.submit("/user/login?redirect_to=/user/settings", by, user_name=by, password=_PASSWORD)
        opener, cookies = self._sessions[by]
        form |= {cookie.name: cookie.value for cookie in cookies if cookie.name == "_csrf"}
        opener.open(self.url + path, urlencode(form).encode(), DEADLINE).close()

    @functools.cached_property
    def runner(self):
        return _Runner(self.server, self.tokens["runner"])


class Repository:
    def __init__(self, forge, name):
        self._forge, self.name = forge, name
        self.url = f"{forge.url}/{name}.git"
        self.folder = forge.server.folder / "repositories" / f"{name}.git"
        # Each hook is another start of Gitea. This one only refuses pushes to refs/pull.
        (self.folder / "hooks/update").unlink()

    def _api(self, method, path, body=None, **options):
        return self._forge.api(method, f"/repos/{self.name}{path}", body, **options)

    def wait_for_first_push(self):
        """Gitea takes it in after git has returned. Until then, much of its API answers 404."""
        if self._forge.lab.git("for-each-ref", "--count=1", "refs/heads", cwd=self.folder):
            eventually(lambda: not self._api("GET", "")["empty"], "the record of the first push")

    def _list(self, path):
        found = []
        for page in itertools.count(1):
            if not (more := self._api("GET", f"{path}&limit=50&page={page}")):
                break
            found += more
        return found

    def url_for(self, user):
        return f"{self._forge.url_for(user)}/{self.name}.git"

    def fork(self):
        self.wait_for_first_push()
        return Repository(self._forge, self._api("POST", "/forks", {}, by="author")["full_name"])

    def protect(self, branch):
        """Nobody may push to it, and a pull request needs one approval."""
        self._api("POST", "/branch_protections", {"rule_name": branch, "required_approvals": 1})

    def issue(self, title, body, by="outsider"):
        return self._api("POST", "/issues", {"title": title, "body": body}, by=by)["number"]

    def comment(self, number, body, by="reviewer"):
        self._api("POST", f"/issues/{number}/comments", {"body": body}, by=by)

    def comments(self, number):
        found = self._api("GET", f"/issues/{number}/comments")
        return [{"author": each["user"]["login"], "body": each["body"]} for each in found]

    def _current(self, number):
        """The pull request, once Gitea has taken in the last push to its branch."""

        def current():
            pull = self._api("GET", f"/pulls/{number}")
            taken = self._forge.lab.git("rev-parse", f"refs/pull/{number}/head", cwd=self.folder)
            if pull["state"] != "open":
                return pull
            head = self.folder.parents[1] / f"{pull['head']['repo']['full_name']}.git"
            tip = self._forge.lab.git("rev-parse", f"refs/heads/{pull['head']['label']}", cwd=head)
            return taken == tip == pull["head"]["sha"] and pull

        return eventually(current, f"the update of pull request {number}")

    def review(self, number, state, body="", lines=(), by="reviewer", commit=None):
        review = {
            "event": _REVIEW_EVENTS[state],
            "body": body,
            "commit_id": commit or self._current(number)["head"]["sha"],
            "comments": [{"path": path, "new_position": line, "body": text} for path, line, text in lines],
        }
        self._api("POST", f"/pulls/{number}/reviews", review, by=by)

    def resolve(self, number):
        """As in the browser, it marks the first comment of each thread."""
        first = {}
        for review in self._list(f"/pulls/{number}/reviews?"):
            if review["state"] != "PENDING":
                for each in self._api("GET", f"/pulls/{number}/reviews/{review['id']}/comments"):
                    place = review["id"], each["path"], each["position"], each["original_position"]
                    first[place] = min(each["id"], first.get(place, each["id"]))
        for comment in first.values():
            path = f"/{self.name}/issues/resolve_conversation"
            self._forge.submit(path, origin="timeline", action="Resolve", comment_id=comment)

    def status(self, commit, name, state, description=""):
        self.wait_for_first_push()
        status = {"context": name, "state": state, "description": description}
        self._api("POST", f"/statuses/{commit}", status)

    def job(self, commit, name, state, log=""):
        """Ends the job, or runs it again if it has ended. The commit needs `WORKFLOW`."""

        def jobs():
            found = self._api("GET", "/actions/jobs?limit=50")["jobs"]
            return [each for each in found if (each["head_sha"], each["name"]) == (commit, name)]

        def tasks():
            return self._forge.runner.tasks(self.name, commit, name)

        found = eventually(jobs, f"a job {name} for {commit}. Does it have WORKFLOW, and was it pushed?")
        if all(each["status"] == "completed" for each in found):
            self._forge.submit(found[-1]["html_url"].removeprefix(self._forge.url) + "/rerun")
        held = eventually(tasks, f"the start of {name}")
        if state != "pending":
            for task in held:
                self._forge.runner.finish(task, state, log)

    def merge(self, number, squash=False):
        self._current(number)
        how = {"Do": "squash" if squash else "merge", "force_merge": True}
        # It answers 405 while it is looking for conflicts.
        eventually(lambda: self._api("POST", f"/pulls/{number}/merge", how, retry=[405]), "the merge")
        eventually(lambda: self._api("GET", f"/pulls/{number}")["merged"], "the record of the merge")

    def close(self, number):
        self._api("PATCH", f"/issues/{number}", {"state": "closed"})

    def pulls(self):
        # /pulls answers 404 while Gitea takes the repository for empty, which lasts past the first push.
        numbers = sorted(each["number"] for each in self._list("/issues?type=pulls&state=all"))
        return [
            {
                **{key: pull[key] for key in ("number", "title", "body", "draft")},
                "state": "merged" if pull["merged"] else pull["state"],
                "head": pull["head"]["label"],
                "head_repo": pull["head"]["repo"]["full_name"],
                "base": pull["base"]["label"],
                "commit": pull["head"]["sha"],
            }
            for pull in map(self._current, numbers)
        ]
