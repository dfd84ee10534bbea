"""Gitea and Forgejo, by version 1 of their API."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urljoin

from orca_machine.forges import base
from orca_machine.forges.base import Check, Forge, Issue, Look, Proposal, Pull
from orca_machine.forges.gitea_api import API, GiteaApi
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.pull_requests_pb2 import PullRequest, Remark

_OUTCOMES = {
    **dict.fromkeys(("success", "warning"), api.CHECKS_PASSED),
    **dict.fromkeys(("failure", "error"), api.CHECKS_FAILED),
    "skipped": api.CHECKS_NONE,
}
# Actions has no status for this, and reports a failure with these words.
_CANCELLED = "Has been cancelled"
_REVIEWS = {"APPROVED": api.REVIEW_APPROVED, "REQUEST_CHANGES": api.REVIEW_CHANGES_REQUESTED}
_MAY_WRITE = ("write", "admin", "owner")
# A title that starts so makes a draft.
_DRAFT = "WIP: "
_ACTIONS_JOB = re.compile(r"/actions/runs/(\d+)/jobs/(\d+)$")


def _login(item: Any) -> str:
    return str((item["user"] or {}).get("login", "ghost"))


def _remark(item: Any, kind: str, *, settled: bool = False) -> Remark:
    return Remark(
        id=f"{kind} {item['id']}",
        author=_login(item),
        url=item["html_url"],
        text=item["body"],
        settled=settled,
    )


def _of_line(item: Any, review: Any) -> Remark:
    remark = _remark(item, "line", settled=bool(item["resolver"]))
    remark.path, remark.line = item["path"], item["position"] or item["original_position"]
    remark.removed, remark.code = not item["position"], base.last_line(item["diff_hunk"])
    remark.commit = review["commit_id"]
    return remark


class Gitea(Forge):
    def __init__(self, server: GiteaApi) -> None:
        self._api = server

    async def check_access(self, repository: str) -> None:
        await self._api.call("GET", f"/repos/{repository}")
        await self._user()

    async def issue(self, repository: str, number: int) -> Issue:
        path = f"/repos/{repository}/issues/{number}"
        found = await self._api.call("GET", path)
        if found["pull_request"]:
            raise FleetError(Code.NOT_FOUND, f"#{number} of {repository} is a pull request, and no issue")
        comments = [_remark(each, "comment") for each in await self._api.call("GET", f"{path}/comments")]
        is_open = found["state"] == "open"
        return Issue(
            number, found["html_url"], found["title"], _login(found), found["body"], is_open, comments
        )

    async def find(self, repository: str, head_repository: str, branch: str) -> int | None:
        for each in await self._api.pages(f"/repos/{repository}/pulls", state="open"):
            head = (each["head"]["repo"] or {}).get("full_name", "")
            if (head.lower(), each["head"]["label"]) == (head_repository.lower(), branch):
                return int(each["number"])
        return None

    async def create(
        self, repository: str, head_repository: str, branch: str, proposal: Proposal, *, draft: bool
    ) -> int:
        is_fork = head_repository.lower() != repository.lower()
        given = {
            "head": f"{head_repository.partition('/')[0]}:{branch}" if is_fork else branch,
            "base": proposal.base,
            "title": f"{_DRAFT if draft else ''}{proposal.title}",
            "body": proposal.body,
        }
        return int((await self._api.call("POST", f"/repos/{repository}/pulls", given))["number"])

    async def edit(self, pull: Pull, proposal: Proposal) -> None:
        given = {name: value for name, value in vars(proposal).items() if value is not None}
        if proposal.title and (await self._api.call("GET", self._path(pull)))["title"].startswith(_DRAFT):
            given["title"] = _DRAFT + proposal.title.removeprefix(_DRAFT)
        await self._api.call("PATCH", self._path(pull), given)

    async def comment(self, pull: Pull, text: str) -> None:
        await self._api.call(
            "POST", f"/repos/{pull.repository}/issues/{pull.number}/comments", {"body": text}
        )

    async def look(self, pulls: Sequence[Pull]) -> list[Look | None]:
        return [await self._look(pull) for pull in pulls]

    async def _look(self, pull: Pull) -> Look | None:
        if not (found := await self._api.call("GET", self._path(pull), excused=(403, 404))):
            return None
        commit = found["head"]["sha"]
        statuses = []
        if commit:
            statuses = await self._api.pages(
                f"/repos/{pull.repository}/commits/{quote(commit)}/status", "statuses"
            )
        checks, reviews = list(map(self._check, statuses)), await self._reviews(pull)
        opinions = {
            _login(each): api.REVIEW_NONE if each["dismissed"] else _REVIEWS[each["state"]]
            for each in reviews
            if each["state"] in _REVIEWS and each["official"]
        }
        is_open = found["state"] == "open"
        view = PullRequest(
            url=found["html_url"],
            number=found["number"],
            state=api.PULL_MERGED if found["merged"] else api.PULL_OPEN if is_open else api.PULL_CLOSED,
            draft=found.get("draft", False),
            commit=commit,
            checks=base.overall(checks),
            review=base.verdict(opinions.values()),
        )
        counts = [found["comments"], *((each["id"], each["comments_count"]) for each in reviews)]
        return Look(
            view, checks, found["base"]["ref"], found["base"]["sha"], not found["mergeable"], str(counts)
        )

    def _check(self, status: Any) -> Check:
        state, url = _OUTCOMES.get(status["status"], api.CHECKS_PENDING), status["target_url"]
        if status["description"] == _CANCELLED:
            state = api.CHECKS_CANCELLED
        return Check(status["context"], state, status["description"], url and urljoin(self._api.server, url))

    async def _reviews(self, pull: Pull) -> list[Any]:
        listed = await self._api.pages(f"{self._path(pull)}/reviews")
        return [each for each in listed if each["state"] not in ("PENDING", "REQUEST_REVIEW")]

    async def remarks(self, pull: Pull) -> list[Remark]:
        comments = await self._api.call("GET", f"/repos/{pull.repository}/issues/{pull.number}/comments")
        found, reviews = [_remark(each, "comment") for each in comments], await self._reviews(pull)
        for review in reviews:
            if review["body"].strip():
                settled = (review["state"] == "APPROVED" and not review["comments_count"]) or review[
                    "dismissed"
                ]
                found.append(_remark(review, "review", settled=settled))
                found[-1].commit = review["commit_id"]
            if review["comments_count"]:
                lines = await self._api.call("GET", f"{self._path(pull)}/reviews/{review['id']}/comments")
                found += [_of_line(each, review) for each in sorted(lines, key=lambda each: each["id"])]
        # A thread is the comments on one line, and only its first is marked as resolved.
        resolved = {(each.path, each.line, each.removed) for each in found if each.path and each.settled}
        user = await self._user() if found else ""
        writers = {user}
        for login in {each.author for each in found} - writers:
            if await self._may_write(pull.repository, login):
                writers.add(login)
        for each in found:
            each.own, each.trusted = each.author == user, each.author in writers
            each.settled |= (each.path, each.line, each.removed) in resolved
        return found

    async def _may_write(self, repository: str, login: str) -> bool:
        """Only an admin may ask outright. Others go by who can be assigned, as a reading team can too."""
        path, name = f"/repos/{repository}", quote(login, safe="")
        if found := await self._api.call(
            "GET", f"{path}/collaborators/{name}/permission", excused=(403, 404)
        ):
            return found["permission"] in _MAY_WRITE
        if login not in (each["login"] for each in await self._api.call("GET", f"{path}/assignees")):
            return False
        # A repository that no organisation owns has no teams, and says so with 405.
        teams = await self._api.call("GET", f"{path}/teams", excused=(405,)) or []
        writing = [each for each in teams if (each["units_map"] or {}).get("repo.code") in _MAY_WRITE]
        if len(writing) == len(teams):
            return True
        for team in writing:
            if await self._api.call("GET", f"/teams/{team['id']}/members/{name}", excused=(403, 404)):
                return True
        return False

    async def log(self, pull: Pull, commit: str, check: Check) -> str:
        """Only Actions keeps logs on the forge. Its API leads only a repository's owner to them.

        Others get the download of the job's page, which takes no token and so has to be public.
        """
        if not (place := _ACTIONS_JOB.search(check.url)):
            return ""
        path = f"/{pull.repository}{place[0]}/logs"
        with contextlib.suppress(FleetError):  # Forgejo, and Gitea before 1.25, also lack these calls
            actions = f"/repos/{pull.repository}/actions"
            for run in await self._api.pages(f"{actions}/runs", "workflow_runs", head_sha=commit):
                if run["run_number"] == int(place[1]):
                    jobs = await self._api.pages(f"{actions}/runs/{run['id']}/jobs", "jobs")
                    found = (job["id"] for job in jobs if job["html_url"].endswith(place[0]))
                    path = next((f"{API}{actions}/jobs/{each}/logs" for each in found), path)
        with contextlib.suppress(FleetError):  # the failure is worth telling without it
            return (await self._api.download_end(path)).decode(errors="replace")
        return ""

    async def _user(self) -> str:
        return str((await self._api.call("GET", "/user"))["login"])

    def _path(self, pull: Pull) -> str:
        return f"/repos/{pull.repository}/pulls/{pull.number}"
