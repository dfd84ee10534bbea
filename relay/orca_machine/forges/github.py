"""GitHub and GitHub Enterprise, by GraphQL, which answers for many pull requests at the price of one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from orca_machine.forges import base
from orca_machine.forges.base import Check, Forge, Issue, Look, Proposal, Pull
from orca_machine.forges.gh import Gh
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.pull_requests_pb2 import PullRequest, Remark

# A query for this many costs one point, and stays well within GitHub's time limit.
_PULLS_AT_ONCE = 25
_STATES = {"OPEN": api.PULL_OPEN, "MERGED": api.PULL_MERGED, "CLOSED": api.PULL_CLOSED}
_REVIEWS = {"APPROVED": api.REVIEW_APPROVED, "CHANGES_REQUESTED": api.REVIEW_CHANGES_REQUESTED}
# Any other outcome is pending, such as a run that waits for a maintainer's approval.
_OUTCOMES = {
    "SUCCESS": api.CHECKS_PASSED,
    **dict.fromkeys(("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE"), api.CHECKS_FAILED),
    **dict.fromkeys(("NEUTRAL", "SKIPPED"), api.CHECKS_NONE),
    **dict.fromkeys(("CANCELLED", "STALE"), api.CHECKS_CANCELLED),
}
_MAY_WRITE = ("WRITE", "MAINTAIN", "ADMIN")

_PAGE = "pageInfo { hasNextPage endCursor }"
_CHECK = """__typename ... on StatusContext { context state description targetUrl }
    ... on CheckRun { databaseId name status conclusion detailsUrl title
        checkSuite { app { slug } workflowRun { event workflow { name } } } }"""
_COMMENT = "id url body author { login } authorAssociation viewerDidAuthor isMinimized"
_REVIEW = "id url state body author { login } authorCanPushToRepository viewerDidAuthor commit { oid }"
_LINE_COMMENTS = f"""{_PAGE} nodes {{ id url body state diffHunk author {{ login }} viewerDidAuthor
    originalCommit {{ oid }} pullRequestReview {{ id authorCanPushToRepository }} }}"""
_THREAD = f"id isResolved path line originalLine diffSide comments(first: 20) {{ {_LINE_COMMENTS} }}"


def _page(name: str, nodes: str, arguments: str = "") -> str:
    return f"{name}(first: 100, after: $after {arguments}) {{ {_PAGE} nodes {{ {nodes} }} }}"


def _checks(nodes: str) -> str:
    rollup = f"statusCheckRollup {{ {_page('contexts', nodes)} }}"
    return f"commits(last: 1) {{ nodes {{ commit {{ oid {rollup} }} }} }}"


_LOOK = f"""fragment look on PullRequest {{
    number url state isDraft updatedAt headRefOid baseRefName baseRef {{ target {{ oid }} }} mergeable
    reviewDecision latestOpinionatedReviews(first: 100, writersOnly: true) {{ nodes {{ state }} }}
    comments {{ totalCount }} reviews {{ totalCount }} {_checks(_CHECK)} }}"""


def _in_repository(fields: str, variables: str = "") -> str:
    declared = f"$owner: String!, $name: String! {variables}"
    return f"query({declared}) {{ repository(owner: $owner, name: $name) {{ {fields} }} }}"


def _named(repository: str) -> dict[str, object]:
    owner, _, name = repository.partition("/")
    return {"owner": owner, "name": name}


def _login(node: Any) -> str:
    return str((node["author"] or {}).get("login", "ghost"))


def _contexts(pull: Any) -> Any:
    commits = pull["commits"]["nodes"]
    rollup = commits[0]["commit"]["statusCheckRollup"] if commits else None
    return rollup["contexts"] if rollup else {"nodes": [], "pageInfo": {"hasNextPage": False}}


def _latest_checks(nodes: Sequence[Any]) -> list[Check]:
    """A check that has been run again is listed once for each run."""
    latest: dict[tuple[str, str], Check] = {}
    for node in sorted(filter(None, nodes), key=lambda node: node.get("databaseId") or 0):
        if node["__typename"] == "StatusContext":
            state = _OUTCOMES.get(node["state"], api.CHECKS_PENDING)
            check = Check(node["context"], state, node["description"] or "", node["targetUrl"] or "")
            latest[check.name, "status"] = check
            continue
        run, app = node["checkSuite"]["workflowRun"], (node["checkSuite"]["app"] or {}).get("slug", "")
        name = f"{run['workflow']['name']} / {node['name']}" if run else node["name"]
        state = _OUTCOMES.get(node["conclusion"] if node["status"] == "COMPLETED" else "", api.CHECKS_PENDING)
        source = f"{'job' if app == 'github-actions' else 'run'} {node['databaseId']}"
        check = Check(name, state, node["title"] or "", node["detailsUrl"] or "", source)
        latest[name, run["event"] if run else app] = check
    return list(latest.values())


def _remark(node: Any, *, trusted: bool, settled: bool) -> Remark:
    own = node["viewerDidAuthor"]
    return Remark(
        id=node["id"],
        author=_login(node),
        url=node["url"],
        text=node["body"],
        trusted=trusted or own,
        own=own,
        settled=settled,
    )


class GitHub(Forge):
    def __init__(self, host: str) -> None:
        self._gh = Gh(host)

    async def check_access(self, repository: str) -> None:
        await self._repository_id(repository)

    async def issue(self, repository: str, number: int) -> Issue:
        fields = "issue(number: $number) { number url title body state author { login } }"
        variables = _named(repository) | {"number": number}
        found = (await self._gh.query(_in_repository(fields, "$number: Int!"), variables))["repository"]
        issue, pull = found["issue"], Pull(repository, number)
        nodes = await self._all(pull, _page("comments", _COMMENT), lambda it: it["comments"], kind="issue")
        comments = [_remark(node, trusted=False, settled=node["isMinimized"]) for node in nodes]
        is_open = issue["state"] == "OPEN"
        return Issue(number, issue["url"], issue["title"], _login(issue), issue["body"], is_open, comments)

    async def find(self, repository: str, head_repository: str, branch: str) -> int | None:
        nodes = "number state headRepository { nameWithOwner }"
        listed = _page("pullRequests", nodes, "headRefName: $branch")
        query = _in_repository(listed, "$branch: String!, $after: String")
        variables = _named(repository) | {"branch": branch}
        for node in await self._pages(query, variables, lambda data: data["repository"]["pullRequests"]):
            head = (node["headRepository"] or {}).get("nameWithOwner", "")
            if node["state"] == "OPEN" and head.lower() == head_repository.lower():
                return int(node["number"])
        return None

    async def create(
        self, repository: str, head_repository: str, branch: str, proposal: Proposal, *, draft: bool
    ) -> int:
        is_fork = head_repository.lower() != repository.lower()
        given = {
            "repositoryId": await self._repository_id(repository),
            "headRefName": f"{head_repository.partition('/')[0]}:{branch}" if is_fork else branch,
            "baseRefName": proposal.base,
            "title": proposal.title,
            "body": proposal.body,
            "draft": draft,
        }
        made = await self._mutate("createPullRequest", given, "pullRequest { number }")
        return int(made["pullRequest"]["number"])

    async def edit(self, pull: Pull, proposal: Proposal) -> None:
        changes = {"baseRefName": proposal.base, "title": proposal.title, "body": proposal.body}
        given = {name: value for name, value in changes.items() if value is not None}
        await self._mutate("updatePullRequest", {"pullRequestId": await self._id(pull), **given})

    async def comment(self, pull: Pull, text: str) -> None:
        await self._mutate("addComment", {"subjectId": await self._id(pull), "body": text})

    async def look(self, pulls: Sequence[Pull]) -> list[Look | None]:
        looks: list[Look | None] = []
        for start in range(0, len(pulls), _PULLS_AT_ONCE):
            batch = pulls[start : start + _PULLS_AT_ONCE]
            declared, fields, variables = ["$after: String"], [], dict[str, object]()
            for at, pull in enumerate(batch):
                declared.append(f"$owner{at}: String!, $name{at}: String!")
                one = f"pullRequest(number: {pull.number:d}) {{ ...look }}"
                fields.append(f"p{at}: repository(owner: $owner{at}, name: $name{at}) {{ {one} }}")
                variables |= {f"{key}{at}": value for key, value in _named(pull.repository).items()}
            query = f"query({', '.join(declared)}) {{ {' '.join(fields)} }} {_LOOK}"
            # One that has gone, or that we may no longer see, must not hide the others.
            data = await self._gh.query(query, variables, excused=("NOT_FOUND", "FORBIDDEN"))
            for at, pull in enumerate(batch):
                node = (data[f"p{at}"] or {}).get("pullRequest")
                looks.append(await self._look(pull, node) if node else None)
        return looks

    async def _look(self, pull: Pull, node: Any) -> Look:
        contexts, commits = _contexts(node), node["commits"]["nodes"]
        nodes = contexts["nodes"]
        if contexts["pageInfo"]["hasNextPage"]:
            nodes = await self._all(pull, _checks(_CHECK), _contexts)
        is_current = bool(commits) and commits[0]["commit"]["oid"] == node["headRefOid"]
        checks = _latest_checks(nodes) if is_current else []
        # GitHub decides only where a review is required.
        opinions = [node["reviewDecision"]] if node["reviewDecision"] else []
        latest = (node["latestOpinionatedReviews"] or {}).get("nodes") or ()
        opinions = opinions or [each["state"] for each in latest if each]
        view = PullRequest(
            url=node["url"],
            number=node["number"],
            state=_STATES[node["state"]],
            draft=node["isDraft"],
            commit=node["headRefOid"],
            checks=base.overall(checks),
            review=base.verdict(_REVIEWS.get(each, api.REVIEW_NONE) for each in opinions),
        )
        return Look(
            view,
            checks,
            node["baseRefName"],
            node["baseRef"]["target"]["oid"] if node["baseRef"] else "",
            may_conflict=node["mergeable"] != "MERGEABLE",
            activity=f"{node['updatedAt']} {node['comments']['totalCount']} {node['reviews']['totalCount']}",
        )

    async def remarks(self, pull: Pull) -> list[Remark]:
        comments = await self._all(pull, _page("comments", _COMMENT), lambda it: it["comments"])
        others = {_login(node) for node in comments if not node["viewerDidAuthor"]}
        writers = {login for login in others if await self._may_write(pull.repository, login)}
        found = []
        for node in comments:
            trusted = _login(node) in writers or node["authorAssociation"] == "OWNER"
            found.append(_remark(node, trusted=trusted, settled=node["isMinimized"]))
        threads = await self._all(pull, _page("reviewThreads", _THREAD), lambda it: it["reviewThreads"])
        on_lines = (node for thread in threads for node in thread["comments"]["nodes"])
        with_lines = {(node["pullRequestReview"] or {}).get("id") for node in on_lines}
        for node in await self._all(pull, _page("reviews", _REVIEW), lambda it: it["reviews"]):
            if node["state"] != "PENDING" and node["body"].strip():
                is_bare_approval = node["state"] == "APPROVED" and node["id"] not in with_lines
                settled = is_bare_approval or node["state"] == "DISMISSED"
                found.append(_remark(node, trusted=node["authorCanPushToRepository"], settled=settled))
                found[-1].commit = (node["commit"] or {}).get("oid", "")
        for thread in threads:
            found += await self._of_thread(thread)
        return found

    async def _of_thread(self, thread: Any) -> list[Remark]:
        nodes = thread["comments"]["nodes"]
        if thread["comments"]["pageInfo"]["hasNextPage"]:
            comments = f"comments(first: 100, after: $after) {{ {_LINE_COMMENTS} }}"
            fields = f"... on PullRequestReviewThread {{ {comments} }}"
            query = f"query($id: ID!, $after: String) {{ node(id: $id) {{ {fields} }} }}"
            nodes = await self._pages(query, {"id": thread["id"]}, lambda data: data["node"]["comments"])
        found = []
        for node in (each for each in nodes if each["state"] != "PENDING"):
            trusted = bool((node["pullRequestReview"] or {}).get("authorCanPushToRepository"))
            remark = _remark(node, trusted=trusted, settled=thread["isResolved"])
            remark.path, remark.line = thread["path"], thread["line"] or thread["originalLine"] or 0
            remark.code = base.last_line(node["diffHunk"]) if remark.line else ""
            remark.removed = thread["diffSide"] == "LEFT"
            remark.commit = (node["originalCommit"] or {}).get("oid", "")
            found.append(remark)
        return found

    async def _may_write(self, repository: str, login: str) -> bool:
        """GitHub tells only those who may write themselves."""
        fields = "collaborators(login: $login, first: 1) { edges { permission node { login } } }"
        query, variables = _in_repository(fields, "$login: String!"), _named(repository) | {"login": login}
        data = await self._gh.query(query, variables, excused=("FORBIDDEN", "NOT_FOUND"))
        edges = ((data["repository"] or {}).get("collaborators") or {}).get("edges") or ()
        return any(each["permission"] in _MAY_WRITE and each["node"]["login"] == login for each in edges)

    async def log(self, pull: Pull, commit: str, check: Check) -> str:
        kind, _, number = check.source.partition(" ")
        if kind == "job":
            end = await self._gh.download_end(f"repos/{pull.repository}/actions/jobs/{int(number)}/logs")
            return end.decode(errors="replace")
        if kind == "run":
            nodes = await self._all(pull, _checks("... on CheckRun { databaseId summary text }"), _contexts)
            runs = (node for node in nodes if node.get("databaseId") == int(number))
            return "\n".join(node[key] for node in runs for key in ("summary", "text") if node[key])
        return ""

    async def _repository_id(self, repository: str) -> str:
        return str((await self._gh.query(_in_repository("id"), _named(repository)))["repository"]["id"])

    async def _id(self, pull: Pull) -> str:
        query = _in_repository(f"pullRequest(number: {pull.number:d}) {{ id }}")
        return str((await self._gh.query(query, _named(pull.repository)))["repository"]["pullRequest"]["id"])

    async def _mutate(self, name: str, given: Mapping[str, object], wanted: str = "__typename") -> Any:
        kind = f"{name[0].upper()}{name[1:]}Input"
        query = f"mutation($input: {kind}!) {{ {name}(input: $input) {{ {wanted} }} }}"
        return (await self._gh.query(query, {"input": given}))[name]

    async def _all(
        self, pull: Pull, fields: str, listed: Callable[[Any], Any], kind: str = "pullRequest"
    ) -> list[Any]:
        query = _in_repository(f"{kind}(number: {pull.number:d}) {{ {fields} }}", "$after: String")
        return await self._pages(
            query, _named(pull.repository), lambda data: listed(data["repository"][kind])
        )

    async def _pages(
        self, query: str, variables: Mapping[str, object], listed: Callable[[Any], Any]
    ) -> list[Any]:
        nodes: list[Any] = []
        after = None
        for _ in range(base.MOST_PAGES):
            page = listed(await self._gh.query(query, {**variables, "after": after}))
            nodes += filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return nodes
            after = page["pageInfo"]["endCursor"]
        raise FleetError(Code.FAILED, f"{self._gh.host} lists more than {len(nodes)} items of one kind")
