"""The GraphQL objects. Each is a dict of its fields, and a field with arguments or a cost is a function.

A field or an argument that is missing here raises, and so becomes a violation.
"""

import base64

from tests.lab.github.published import ApiError
from tests.lab.github.repository import Issue, Pull, Repository, now

_MAX_TITLE, _MAX_BODY = 256, 65_536


def resolve(source, info, **arguments):
    if info.field_name not in source:
        raise NotImplementedError(f"the stand-in lacks {info.parent_type.name}.{info.field_name}")
    value = source[info.field_name]
    arguments = {name: given for name, given in arguments.items() if given is not None}
    if callable(value):
        return value(**arguments)
    assert not arguments, f"the stand-in lacks the arguments of {info.field_name}"
    return value


def _page(items, view, *, first=None, last=None, after=None, edge=lambda _: {}):
    cursors = [base64.b64encode(f"cursor:{index}".encode()).decode() for index in range(len(items))]
    start, end = 0, len(items)
    if after is not None:
        start = int(base64.b64decode(after).removeprefix(b"cursor:")) + 1
    if first:
        end = min(end, start + first)
    if last:
        start = max(start, end - last)
    return {
        "totalCount": len(items),
        "pageInfo": {"hasNextPage": end < len(items), "endCursor": cursors[end - 1] if end > start else None},
        "nodes": lambda: [view(each) for each in items[start:end]],
        "edges": lambda: [{"node": view(each), **edge(each)} for each in items[start:end]],
    }


def _connection(items, view):
    return lambda **paging: _page(items, view, **paging)


def _user(login):
    return {"__typename": "User", "login": login}


def _commit(oid):
    return {"__typename": "Commit", "oid": oid}


def _refuse(message):
    raise ApiError("UNPROCESSABLE", message)


def _check_text(title, body):
    if title is not None and not title.strip():
        _refuse("Title can't be blank")
    for name, text, limit in (("Title", title, _MAX_TITLE), ("Body", body, _MAX_BODY)):
        if text and len(text) > limit:
            _refuse(f"{name} is too long (maximum is {limit} characters)")


def _latest_opinions(pull, writers_only):
    latest = {each.author: each for each in pull.reviews if each.state in ("approved", "changes_requested")}
    return [each for user, each in latest.items() if not writers_only or user in pull.repository.writers]


def _review_decision(pull):
    if pull.base not in pull.repository.protected:
        return None
    states = {each.state for each in _latest_opinions(pull, writers_only=True)}
    if "changes_requested" in states:
        return "CHANGES_REQUESTED"
    return "APPROVED" if states else "REVIEW_REQUIRED"


def _mergeable(pull):
    if pull.state != "open":
        return "UNKNOWN"
    return "MERGEABLE" if pull.merged_tree else "CONFLICTING"


def _rollup(repository, commit):
    checks = [
        {
            "__typename": "CheckRun",
            "databaseId": job.database_id,
            "name": job.name,
            "status": "IN_PROGRESS" if job.state == "pending" else "COMPLETED",
            "conclusion": None if job.state == "pending" else job.state.upper(),
            "detailsUrl": f"{repository.web_url}/actions/runs/{job.database_id // 3}/job/{job.database_id}",
            **dict.fromkeys(("title", "summary", "text")),  # Actions leaves them empty
            "checkSuite": {
                "app": {"slug": "github-actions"},
                "workflowRun": {"event": "push", "workflow": {"name": "CI"}},
            },
        }
        for job in repository.jobs
        if job.commit == commit
    ]
    checks += [
        {
            "__typename": "StatusContext",
            "context": name,
            "state": state.upper(),
            "description": description or None,
            "targetUrl": None,
        }
        for name, (state, description) in repository.statuses.get(commit, {}).items()
    ]
    return {"contexts": _connection(checks, dict)} if checks else None


class Graph:
    """The forge as one user sees it."""

    def __init__(self, forge, viewer):
        self._forge, self._viewer = forge, viewer
        self.root = {
            "viewer": _user(viewer),
            "repository": self._find_repository,
            "node": self._node,
            "createPullRequest": lambda input: self._create_pull(**input),
            "updatePullRequest": lambda input: self._update_pull(**input),
            "addComment": lambda input: self._add_comment(**input),
        }

    def _find(self, node_id, kind=object):
        found = self._forge.nodes.get(node_id)
        if found is None or not isinstance(found, kind):
            raise ApiError("NOT_FOUND", f"Could not resolve to a node with the global id of '{node_id}'")
        return found

    def _node(self, id):
        found = self._find(id)
        views = {"R": self._repository, "I": self._issue, "PR": self._issue, "PRRT": self._thread}
        return views[id.partition("_")[0]](found)

    def _find_repository(self, owner, name, followRenames=True):
        if found := self._forge.repositories.get(f"{owner}/{name}".lower()):
            return self._repository(found)
        raise ApiError("NOT_FOUND", f"Could not resolve to a Repository with the name '{owner}/{name}'.")

    def _repository(self, repository):
        def permission(user):
            if user == repository.owner:
                return "ADMIN"
            return "WRITE" if user in repository.writers else "READ"

        def numbered(what, *kinds):
            def find(number):
                if type(repository.issues.get(number)) not in kinds:
                    raise ApiError("NOT_FOUND", f"Could not resolve to {what} with the number of {number}.")
                return self._issue(repository.issues[number])

            return find

        def pulls(headRefName=None, orderBy=None, **paging):
            found = [each for each in repository.current_pulls() if headRefName in (None, each.head)]
            if orderBy:
                assert orderBy["field"] == "CREATED_AT", "the stand-in lacks this order"
                found.sort(key=lambda pull: pull.number, reverse=orderBy["direction"] == "DESC")
            return _page(found, self._issue, **paging)

        def collaborators(login=None, **paging):
            if self._viewer not in repository.writers:
                raise ApiError("FORBIDDEN", "You do not have permission to view repository collaborators.")
            found = [each for each in repository.writers if login is None or login.lower() == each]
            return _page(found, _user, edge=lambda user: {"permission": permission(user)}, **paging)

        return {
            "__typename": "Repository",
            "id": repository.id,
            "nameWithOwner": repository.name,
            "url": repository.web_url,
            "defaultBranchRef": lambda: repository.tip("main") and {"name": "main"},
            "viewerPermission": permission(self._viewer),
            "issueOrPullRequest": numbered("an issue or pull request", Issue, Pull),
            "issue": numbered("an Issue", Issue),
            "pullRequest": numbered("a PullRequest", Pull),
            "pullRequests": pulls,
            "collaborators": collaborators,
        }

    def _authored(self, node, author, url):
        return {
            "id": node.id,
            "url": url,
            "body": node.body,
            "author": _user(author),
            "viewerDidAuthor": author == self._viewer,
        }

    @staticmethod
    def _url(issue):
        return f"{issue.repository.web_url}/{'pull' if isinstance(issue, Pull) else 'issues'}/{issue.number}"

    def _issue(self, issue):
        issue.repository.current(issue.number)
        fields = self._authored(issue, issue.author, self._url(issue)) | {
            "__typename": "Issue",
            "number": issue.number,
            "title": issue.title,
            "state": issue.state.upper(),
            "updatedAt": issue.updated,
            "comments": _connection(issue.comments, lambda comment: self._comment(issue, comment)),
        }
        return fields | self._pull(issue) if isinstance(issue, Pull) else fields

    def _comment(self, issue, comment):
        association = "COLLABORATOR" if comment.author in issue.repository.writers else "NONE"
        url = f"{self._url(issue)}#issuecomment-{comment.database_id}"
        return self._authored(comment, comment.author, url) | {
            "authorAssociation": "OWNER" if comment.author == issue.repository.owner else association,
            "isMinimized": False,
            "createdAt": comment.created,
        }

    def _sees(self, review):
        return review.state != "pending" or review.author == self._viewer

    def _pull(self, pull):
        def view(review):
            return self._review(pull, review)

        def reviews(states=None, **paging):
            seen = filter(self._sees, pull.reviews)
            return _page(
                [each for each in seen if not states or each.state.upper() in states], view, **paging
            )

        def opinions(writersOnly=False, **paging):
            return _page(_latest_opinions(pull, writersOnly), view, **paging)

        def commits(last):
            assert last == 1, "the stand-in has only the last commit"
            rollup = {"statusCheckRollup": _rollup(pull.repository, pull.commit)}
            return {"nodes": [{"commit": _commit(pull.commit) | rollup}]}

        base = pull.repository.tip(pull.base)
        threads = [each for each in pull.threads if self._sees(each.review)]
        return {
            "__typename": "PullRequest",
            "isDraft": pull.draft,
            "headRefName": pull.head,
            "headRefOid": pull.commit,
            "headRepository": lambda: self._repository(pull.head_repository),
            "baseRefName": pull.base,
            "baseRef": base and {"target": _commit(base)},
            "mergeable": _mergeable(pull),
            "reviewDecision": _review_decision(pull),
            "latestOpinionatedReviews": opinions,
            "reviews": reviews,
            "reviewThreads": _connection(threads, self._thread),
            "commits": commits,
        }

    def _review(self, pull, review):
        url = f"{self._url(pull)}#pullrequestreview-{review.database_id}"
        return self._authored(review, review.author, url) | {
            "state": review.state.upper(),
            "authorCanPushToRepository": review.author in pull.repository.writers,
            "commit": _commit(review.commit),
        }

    def _thread(self, thread):
        pull = thread.pull.repository.current(thread.pull.number)

        def view(comment):
            url = f"{self._url(pull)}#discussion_r{comment.database_id}"
            return self._authored(comment, comment.review.author, url) | {
                "state": "PENDING" if comment.review.state == "pending" else "SUBMITTED",
                "diffHunk": thread.hunk,
                "originalCommit": _commit(thread.review.commit),
                "pullRequestReview": self._review(pull, comment.review),
            }

        return {
            "__typename": "PullRequestReviewThread",
            "id": thread.id,
            "isResolved": thread.resolved,
            "isOutdated": lambda: pull.repository.line_now(thread) is None,
            "path": thread.path,
            "line": lambda: pull.repository.line_now(thread),
            "originalLine": thread.line,
            "diffSide": "RIGHT",
            "comments": _connection(thread.comments, view),
        }

    def _check_branches(self, repository, base, source, head):
        """Refuses what GitHub would not make a pull request of."""
        nothing_new = f"No commits between {base} and {head}"
        blank = "Head sha can't be blank, Base sha can't be blank"
        if not source or not source.tip(head):
            _refuse(f"{blank}, {nothing_new}, Head ref must be a branch")
        if not repository.tip(base):
            _refuse(f"{blank}, {nothing_new}, Base ref must be a branch")
        for pull in repository.current_pulls():
            if (pull.state, pull.base, pull.head_repository, pull.head) == ("open", base, source, head):
                _refuse(f"A pull request already exists for {source.owner}:{head}.")
        if not repository.lacks(base, source, source.tip(head)):
            _refuse(nothing_new)

    def _create_pull(self, repositoryId, baseRefName, headRefName, title, body="", draft=False, **rest):
        assert rest.keys() <= {"maintainerCanModify"}, f"the stand-in lacks {rest}"  # it has a default
        repository = self._find(repositoryId, Repository)
        owner, _, head = headRefName.rpartition(":")
        source = repository if owner in ("", repository.owner) else repository.forks.get(owner)
        _check_text(title, body)
        self._check_branches(repository, baseRefName, source, head)
        if self._viewer not in source.writers:
            _refuse("must be a collaborator")
        text = {"author": self._viewer, "title": title, "body": body or "", "draft": bool(draft)}
        pull = repository.add(Pull, "PR", base=baseRefName, head=head, head_repository=source, **text)
        return {"pullRequest": self._issue(pull)}

    def _update_pull(self, pullRequestId, title=None, body=None, baseRefName=None):
        pull = self._find(pullRequestId, Pull)
        pull.repository.current(pull.number)
        if self._viewer not in (pull.author, *pull.repository.writers):
            message = f"{self._viewer} does not have the correct permissions to execute `UpdatePullRequest`"
            raise ApiError("FORBIDDEN", message)
        _check_text(title, body)
        if baseRefName not in (None, pull.base):
            if pull.state != "open":
                _refuse("Cannot change the base branch of a closed pull request.")
            self._check_branches(pull.repository, baseRefName, pull.head_repository, pull.head)
        for name, value in (("title", title), ("body", body), ("base", baseRefName), ("updated", now())):
            if value is not None:
                setattr(pull, name, value)
        return {"pullRequest": self._issue(pull)}

    def _add_comment(self, subjectId, body):
        issue = self._find(subjectId, Issue)
        if not body.strip():
            _refuse("Body can't be blank")
        _check_text(None, body)
        issue.repository.comment(issue.number, body, by=self._viewer)
        return {"commentEdge": {"node": self._comment(issue, issue.comments[-1])}}
