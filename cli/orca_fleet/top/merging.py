"""Bringing work home: merging it, proposing it, and handing a conflict back to its agent."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from operator import methodcaller

from orca_fleet.client import checkouts
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.listing import locate_one
from orca_fleet.render import pull_request_text, result_text
from orca_fleet.render.layout import joined
from orca_fleet.top import calls
from orca_fleet.top.asking import Asking, explained
from orca_fleet.top.dialog import Dialog
from orca_fleet.top.fields import NO, YES, Area, Choice, Field, Folders, Line, switch
from orca_fleet.top.form import Form, Values
from orca_fleet.top.operations import Operations
from orca_fleet.views import repositories, rows
from orca_proto.errors import FleetError
from orca_proto.v1.workspace_pb2 import Worktree

_KEEP, _CLEAN = "keep the job", "remove the job"
# A path that is being typed is not looked at after each letter.
_TYPING_SECONDS = 0.2


class _CheckoutForm(Form):
    """A form about some work and a checkout. It finds the checkout, and says what will happen there."""

    def __init__(
        self,
        fleet: AsyncFleet,
        work: rows.Work,
        title: str,
        verb: str,
        fields: dict[str, Field],
        path: str,
        explain: Callable[["_CheckoutForm"], str],
    ) -> None:
        self._path = Line(path, "its repository's folder on this machine", Folders())
        super().__init__(
            title, verb, {**fields, "Checkout": self._path}, about="Looking for its checkout\u2026"
        )
        self._fleet, self._work, self._explain = fleet, work, explain
        # What has been found for the path in `_looked_at`.
        self.worktree, self.folder = Worktree(), ""
        self.branch: str | None = None
        self._looked_at: str | None = None
        self._fault = ""

    def on_mount(self) -> None:
        self.run_worker(self._look(is_first=True), exclusive=True)

    def changed(self, field: Field) -> None:
        if field is self._path and self._looked_at not in (None, field.value):
            self.run_worker(self._look(is_first=False), exclusive=True)
        elif self.folder:
            self.describe(self._explain(self))

    def fault(self) -> str | None:
        if self._looked_at != self._path.value:
            return "The checkout is still being looked at. Press Enter again."
        return self._fault or None

    async def _look(self, *, is_first: bool) -> None:
        await asyncio.sleep(0 if is_first else _TYPING_SECONDS)
        self.folder, self._fault = "", ""
        path = self._path.value
        try:
            entry = await locate_one(self._fleet.connection, self._work.id)
            self.worktree = entry.worktree
            if is_first and not self._path.value:
                found = await repositories.checkout_of(self._fleet, entry.worktree.project.id)
                self._path.put(repositories.short(found.top) if found else "")
            if path := self._path.value:
                checkout = await checkouts.find_for(os.path.expanduser(path), [entry])
                self.folder, self.branch = str(checkout.top), await checkout.git.branch()
            else:
                self._fault = "Give the folder of its repository on this machine, under Checkout."
        except FleetError as error:
            self._fault = error.message
        self._looked_at = path
        self.describe(self._fault or self._explain(self))
        self.changed(self._path)


def _explain_merge(form: _CheckoutForm) -> str:
    tree, branch = form.worktree, form.branch
    if tree.dirty:
        said = f"It is applied to the files of {form.folder}, on {branch or 'no branch'}, with no commit."
    else:
        said = f"It goes into {branch or 'the detached HEAD'} of {form.folder}."
    return joined(
        " ",
        said,
        f"It was started from {tree.base_branch}." if tree.base_branch not in ("", branch) else None,
        "Then it, and every job of its group, is stopped and removed with its worktree."
        if form.values.get("Afterwards") == _CLEAN
        else None,
    )


def _explain_pull_request(form: _CheckoutForm) -> str:
    follows = form.values["Follow"] == YES
    return joined(
        " ",
        f"It is pushed with the remotes and logins of {form.folder}.",
        "Failed checks, reviews and conflicts then go to its agent." if follows else None,
    )


def _explain_sync(form: _CheckoutForm) -> str:
    ref = form.values["From"].strip() or form.worktree.base_branch or "Its base branch"
    return f"{ref} of {form.folder} is merged into its worktree."


class Merging:
    def __init__(self, fleet: AsyncFleet, asking: Asking, operations: Operations) -> None:
        self._fleet, self._asking, self._operations = fleet, asking, operations

    async def merge(self, work: rows.Work) -> str | None:
        forms: list[_CheckoutForm] = []

        def make(values: Values) -> Form:
            fields: dict[str, Field] = {
                "Message": Area(values.get("Message", ""), "by default the agent's summary"),
                "Squash": switch(values.get("Squash")),
                "Your hooks": switch(values.get("Your hooks"), YES),
            }
            if not work.is_plan:
                fields["Afterwards"] = Choice([_KEEP, _CLEAN], values.get("Afterwards"))
            title, path = f"Merge {work.name}", values.get("Checkout", "")
            forms[:] = [_CheckoutForm(self._fleet, work, title, "merge", fields, path, _explain_merge)]
            return forms[0]

        return await self._asking.fill_in(f"merge {work.id}", make, lambda *_: self._merge(work, forms[0]))

    async def _merge(self, work: rows.Work, form: _CheckoutForm) -> str | None:
        values = form.values
        call = partial(
            calls.merge,
            job=work.id,
            repo=form.folder,
            branch=form.branch,
            squash=values["Squash"] == YES,
            clean=values.get("Afterwards") == _CLEAN,
            verify=values["Your hooks"] == YES,
            message=values["Message"].strip() or None,
        )
        merged, notices = await self._operations.run_in_child(f"Merging {work.name}", call)
        if isinstance(merged, calls.Conflict):
            self._asking.leave(merged.error.message, partial(self._show_conflict, work, form, merged))
            return None
        where = f"in {form.folder}, on {form.branch or 'no branch'}"
        return joined("\n", result_text.merged(merged), where, *notices)

    async def _show_conflict(
        self, work: rows.Work, form: _CheckoutForm, conflict: calls.Conflict
    ) -> str | None:
        # Work that was applied to uncommitted changes cannot be taken back apart from them.
        can_undo = not form.worktree.dirty
        keys = {
            "r": "undo, and have its agent resolve it" if can_undo and work.has_agent else "",
            "u": "undo" if can_undo else "",
        }
        text = f"{explained(conflict.error)}\n\nThe conflict is now in {form.folder}."
        dialog = Dialog(f"{work.name} conflicts", text, {key: label for key, label in keys.items() if label})
        if not (key := await self._asking.ask(dialog)):
            return None
        undo = partial(calls.undo_merge, repo=form.folder, digest=conflict.digest)
        await self._operations.run_in_child(f"Undoing the merge of {work.name}", undo)
        if key == "u":
            return f"{form.folder} is as it was before the merge"
        ref = f"refs/heads/{form.branch}" if form.branch else "HEAD"
        is_base = form.branch == form.worktree.base_branch
        try:
            return await self._sync(work, form.folder, None if is_base else ref, resolve=True)
        except FleetError as error:
            self._asking.tell(f"The merge is undone, but {work.name} was not synced", explained(error))
            return None

    async def sync(self, work: rows.Work) -> str | None:
        forms: list[_CheckoutForm] = []

        def make(values: Values) -> Form:
            fields: dict[str, Field] = {
                "From": Line(values.get("From", ""), "the branch that it started from")
            }
            if work.has_agent:
                fields["Conflicts"] = Choice(["go to its agent", "stay"], values.get("Conflicts"))
            title, path = f"Sync {work.name}", values.get("Checkout", "")
            forms[:] = [_CheckoutForm(self._fleet, work, title, "sync", fields, path, _explain_sync)]
            return forms[0]

        async def submit(values: Values, _: str) -> str:
            resolve = values.get("Conflicts", "stay") != "stay"
            return await self._sync(work, forms[0].folder, values["From"].strip() or None, resolve=resolve)

        return await self._asking.fill_in(f"sync {work.id}", make, submit)

    async def _sync(self, work: rows.Work, folder: str, ref: str | None, *, resolve: bool) -> str:
        call = methodcaller("sync", work.id, ref=ref, resolve=resolve, repo=folder)
        _, notices = await self._operations.run_in_child(f"Syncing {work.name}", call)
        return "\n".join(notices) or f"Synced {work.name}"

    async def propose(self, work: rows.Work) -> str | None:
        forms: list[_CheckoutForm] = []

        def make(values: Values) -> Form:
            left_out = "as it is" if work.has_pull_request else "by default from the agent's summary"
            fields: dict[str, Field] = {
                "Title": Line(values.get("Title", ""), left_out),
                "Body": Area(values.get("Body", ""), left_out),
                "Base": Line(values.get("Base", ""), "the branch that it started from"),
                "Draft": switch(values.get("Draft")),
                "Follow": switch(values.get("Follow"), YES if work.is_followed else NO),
                "Your hooks": switch(values.get("Your hooks"), YES),
            }
            title = f"{'Update the' if work.has_pull_request else 'Open a'} pull request for {work.name}"
            path = values.get("Checkout", "")
            forms[:] = [_CheckoutForm(self._fleet, work, title, "push", fields, path, _explain_pull_request)]
            return forms[0]

        async def submit(values: Values, _: str) -> None:
            call = methodcaller(
                "pr",
                work.id,
                repo=forms[0].folder,
                title=values["Title"].strip() or None,
                body=values["Body"].strip() or None,
                base=values["Base"].strip() or None,
                draft=values["Draft"] == YES,
                follow=values["Follow"] == YES,
                verify=values["Your hooks"] == YES,
            )
            opened, notices = await self._operations.run_in_child(f"Pushing {work.name}", call)
            text = joined("\n", pull_request_text.opened(opened), *notices)
            self._asking.tell(f"Pull request #{opened.pull_request.number}", text)

        return await self._asking.fill_in(f"pr {work.id}", make, submit)
