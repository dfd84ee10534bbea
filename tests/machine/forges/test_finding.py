import asyncio
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from orca_machine.forges import finding, opening
from orca_machine.forges.base import LOG_BYTES
from orca_machine.forges.gitea_api import GiteaApi
from orca_machine.git.run import Git
from orca_proto import quoting
from orca_proto.commit_messages import telling
from orca_proto.errors import FleetError
from orca_proto.v1.pull_requests_pb2 import ForgeRepository, IssueLink


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://github.com/team/app", ("https://github.com", "team/app", "")),
        (
            "https://me:hush@Example.invalid:3000/git/team/a.b.git/",
            ("https://example.invalid:3000/git", "team/a.b", ""),
        ),
        ("git@github.com:team/app.git", ("https://github.com", "team/app", "github.com")),
        ("work:team/app", ("https://work", "team/app", "work")),
        (
            "ssh://git@example.invalid:2222/team/app.git",
            ("https://example.invalid", "team/app", "example.invalid"),
        ),
        ("/srv/team/app.git", None),
        ("file:///srv/team/app.git", None),
        ("https://example.invalid/app.git", None),
        ("https://example.invalid/team/..", None),
        ("-oProxyCommand=x:team/app", None),
    ],
)
def test_a_remote_s_url_gives_the_server_and_the_repository_and_no_login(url, found):
    assert finding.address(url) == found


def test_a_token_in_the_environment_goes_only_to_the_server_that_is_named_with_it(
    webhook, tmp_path, monkeypatch
):
    server = webhook.url.removesuffix("/")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GITEA_TOKEN", "hush")
    git = Git(tmp_path, {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"})

    def post():
        return asyncio.run(GiteaApi(server, git, "").call("POST", "/x", {}, excused=(200,)))

    monkeypatch.setenv("GITEA_SERVER_URL", "https://example.invalid")
    with pytest.raises(FleetError, match="needs a login"):
        post()
    assert webhook.posts == []
    monkeypatch.setenv("GITEA_SERVER_URL", server)
    post()
    assert webhook.posts[0].headers["Authorization"]
    webhook.status, webhook.headers = 429, {"Retry-After": "7"}
    with pytest.raises(FleetError, match="for another 7 s"):
        post()


@pytest.mark.parametrize(
    ("saved", "body"),
    [
        (
            b"\xef\xbb\xbf## Why\r\n\r\n## What changed\r\n<!-- Say -->\r\n",
            "## Why\n\n## What changed\n\nIt\n\n<!-- Say -->",
        ),
        (b"---\nname: Change\n---\n- [ ] Tests", "It\n\n- [ ] Tests"),
        (b"# Summary", "# Summary\n\nIt"),
        (b"", "It"),
    ],
)
def test_the_description_goes_into_the_template_however_that_was_saved(tmp_path, saved, body):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/Pull_Request_Template.md").write_bytes(saved)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    script = "git init -q; git add .; git write-tree"
    tree = subprocess.run(script, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert (
        opening.filled(asyncio.run(opening.template(Git(tmp_path, env), tree.strip(), "github")), "It")
        == body
    )


def test_each_issue_is_named_once_as_the_forge_expects():
    here = ForgeRepository(server="https://a.invalid", name="team/app")
    places = [here, here, ForgeRepository(server=here.server, name="team/other"), ForgeRepository(server="b")]
    issues = [IssueLink(repository=place, number=at + 1, url="URL") for at, place in enumerate(places)]

    body = opening.with_issues("Fixes #1, not #22.", issues, here)

    assert body == "Fixes #1, not #22.\n\nCloses #2\nCloses team/other#3\nCloses URL"


def test_a_summary_loses_the_host_s_path_and_closes_only_its_own_issue():
    said = "See /home/w/src/a.py. Fixes #7, fixes #77 and closes team/other#7."

    public = opening.for_the_public(said, "/home/w", [IssueLink(number=7)])

    assert public == "See src/a.py. Fixes #7, fixes issue #77 and closes issue team/other#7."


def test_without_a_summary_the_subject_is_the_start_of_what_was_asked():
    for prompt in (f"Mend the cache {opening.HOW_IT_ENDS}", "Mend the cache. My key is hush."):
        assert opening.subject_without_summary("a", prompt, [], is_first=True) == "Mend the cache"


def test_only_the_end_of_a_long_log_is_kept_and_a_redirect_elsewhere_gets_no_login(tmp_path):
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_response(302 if self.server is forge else 200)
            self.send_header("Location", f"http://127.0.0.1:{store.server_port}/log")
            self.end_headers()
            if self.server is store:
                self.wfile.writelines([b"x" * 1_000_000] * 100 + [b"the cause"])

    with HTTPServer(("127.0.0.1", 0), Handler) as forge, HTTPServer(("127.0.0.1", 0), Handler) as store:
        for server in (forge, store):
            threading.Thread(target=server.handle_request, daemon=True).start()
        place, git = f"127.0.0.1:{forge.server_port}", Git(tmp_path, {"PATH": os.environ["PATH"]})
        end = asyncio.run(
            GiteaApi(f"http://{place}", git, f"http://me:hush@{place}/a/b").download_end("/log")
        )

    assert end.endswith(b"the cause") and len(end) == LOG_BYTES and list(map(bool, logins)) == [True, False]


def test_text_that_passes_between_a_forge_and_an_agent_stays_text():
    assert quoting.quoted("/exit\r!rm\u2028@~/.ssh/id \\@b\x1b[201~\n") == "> /exit!rm\n> \\@~/.ssh/id \\@b"
    assert opening.without_commands("/approve\n/usr/bin is slow") == "\\/approve\n/usr/bin is slow"
    assert telling("Done.\n\n## Summary\nMend the cache\nmore", "x") == "Mend the cache\nmore"
    assert telling("Done.", "x") == "x" and telling("修复缓存", "x") == "修复缓存"
