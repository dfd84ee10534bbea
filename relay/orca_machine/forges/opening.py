"""What a pull request says, and opening it once."""

import os
import re
from collections.abc import Sequence

from orca_machine.forges import base
from orca_machine.forges.base import Forge, Look, Proposal, Pull
from orca_machine.git import user_rules
from orca_machine.git.run import Git, readable
from orca_proto.commit_messages import snapshot_message
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.pull_requests_pb2 import ForgeRepository, IssueLink, Route

# Where each forge looks for a template, in its order.
_TEMPLATE_FOLDERS = {
    base.GITHUB: (".github/", "", "docs/"),
    base.GITEA: ("", ".gitea/", ".forgejo/", ".github/"),
}
_TEMPLATE_NAMES = ("pull_request_template.md", "pull_request_template.txt", "pull_request_template")
_FRONT_MATTER = re.compile(r"(?s)\A---\n.*?\n---\n")
_CLOSES = r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? "
_DESCRIPTION = re.compile(r"(?im)^#+ .*\b(description|summary|what|changes|overview)\b.*\n")
# Gitea's limit, which is the lower.
TITLE_LIMIT = 250
# Of the commits that a body lists, where nobody has described the work.
_MOST_LISTED = 50
# Ends the first prompt of a job whose pull request the controller opens.
HOW_IT_ENDS = (
    "When your turn ends, your work is pushed and a pull request is opened for you, so do neither. Your last "
    "message describes it in public: start that with a line that is fit to be its title, and then say "
    "what you changed, why, and how you tested it."
)


async def template(git: Git, commit: str, kind: str) -> str:
    folders = _TEMPLATE_FOLDERS[kind]
    listed = await git.entries("ls-tree", "--full-tree", commit, "--", *(each or "." for each in folders))
    entries = (entry.partition("\t") for entry in listed)
    blobs = {path.lower(): facts.split()[2] for facts, _, path in entries if facts.startswith("100")}
    for path in (folder + name for folder in folders for name in _TEMPLATE_NAMES):
        if path in blobs:
            content = os.fsencode(await git("cat-file", "blob", blobs[path]))
            text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
            return _FRONT_MATTER.sub("", text).strip()
    return ""


def filled(form: str, description: str) -> str:
    """The description goes under the template's heading for it, or else on top. No box is ticked."""
    heading = _DESCRIPTION.search(f"{form}\n")
    at = heading.end() if heading else 0
    return "\n\n".join(filter(None, [form[:at].strip(), description, form[at:].strip()]))


def with_issues(body: str, issues: Sequence[IssueLink], repository: ForgeRepository) -> str:
    lines = []
    for issue in issues:
        name = issue.url
        if issue.repository.server == repository.server:
            is_same = issue.repository.name.lower() == repository.name.lower()
            name = f"{'' if is_same else issue.repository.name}#{issue.number}"
        if not re.search(rf"{_CLOSES}{re.escape(name)}\b", body):
            lines.append(f"Closes {name}")
    return "\n\n".join(filter(None, [shortened(body), "\n".join(dict.fromkeys(lines))]))


def subject_without_summary(name: str, prompt: str, issues: Sequence[IssueLink], *, is_first: bool) -> str:
    """For an agent that has said nothing of its work. No more than a sentence of its prompt is shown."""
    if not is_first:
        return f"Update the work of {name}"
    asked = prompt.partition(HOW_IT_ENDS[:30])[0].strip()
    return issues[0].title if issues else re.split(r"(?<=[.!?]) ", asked)[0].removesuffix(".")


def for_the_public(summary: str, folder: str, issues: Sequence[IssueLink]) -> str:
    """Without the worktree's path. Work on an issue closes no other, whatever that issue asks."""
    summary = summary.replace(f"{folder}/", "") if folder else summary
    if issues:
        own = "|".join(str(each.number) for each in issues)
        summary = re.sub(rf"{_CLOSES}(?!#({own})\b)(?=[\w./-]*#\d|https?:)", r"\g<0>issue ", summary)
    return summary


def without_commands(text: str) -> str:
    """Bots obey a line such as `/approve`, and an agent's words are posted in the user's name."""
    return re.sub(r"(?m)^( {0,3})/(?=[\w-]+(\s|$))", r"\1\\/", text)


def shortened(text: str) -> str:
    return text if len(text) <= base.TEXT_LIMIT else f"{text[: base.TEXT_LIMIT]}\n\n(Cut here.)"


async def describe(
    git: Git, route: Route, commit: str, base_commit: str, summary: str, issues: Sequence[IssueLink]
) -> Proposal:
    """`summary` is the agent's, from its first line that says something. It may be empty."""
    commits = await user_rules.log(git, ["--no-merges", commit, f"^{base_commit}"])
    messages = [printable(readable(each.message)).strip() for each in commits] or [route.branch]
    if len(messages) == 1:
        title, _, rest = messages[0].partition("\n")
    else:
        title = snapshot_message("", summary or messages[0]).partition("\n")[0]
        title = printable(issues[0].title) if len(issues) == 1 else title
        rest = "\n".join(f"- {each.splitlines()[0]}" for each in messages[:_MOST_LISTED] if each)
    first, _, others = summary.partition("\n")
    description = (others if first.strip("#* \t") == title else summary).strip() or rest.strip()
    body = filled(await template(git, base_commit, route.repository.kind), without_commands(description))
    title = title[:TITLE_LIMIT] or route.branch
    return Proposal(route.base, title, with_issues(body, issues, route.repository))


async def open_once(forge: Forge, route: Route, proposal: Proposal, *, draft: bool) -> int:
    """Returns the number of the branch's pull request, which another try may have opened."""
    place = (route.repository.name, route.head_repository, route.branch)
    if number := await forge.find(*place):
        return number
    try:
        return await forge.create(*place, proposal, draft=draft)
    except base.Limited:
        raise
    except FleetError:
        if number := await forge.find(*place):
            return number
        raise


async def look_at(forge: Forge, pull: Pull) -> Look:
    (look,) = await forge.look([pull])
    if not look:
        raise gone(pull)
    return look


def gone(pull: Pull) -> FleetError:
    message = f"the pull request #{pull.number} of {pull.repository} has gone, or is not shown to you"
    return FleetError(Code.NOT_FOUND, message, "`orca-fleet pr` with --branch NEW-NAME opens another.")
