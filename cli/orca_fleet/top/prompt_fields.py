"""The fields of a prompt. A file that is dropped on its text is attached."""

import asyncio
import os
import shlex

from orca_fleet.terminal.dropped import dropped_files
from orca_fleet.top.fields import Area, Field, Line
from orca_fleet.top.form import Form, Values
from orca_fleet.views import repositories
from orca_proto.errors import Code, FleetError


class _Files(Line):
    """Paths, quoted as for a shell."""

    async def attach(self, pasted: str) -> bool:
        """False if the text is anything but the paths of files."""
        if found := await asyncio.to_thread(dropped_files, pasted):
            paths = [repositories.short(each) for each in found]
            quoted = [f"~/{shlex.quote(each[2:])}" if each[0] == "~" else shlex.quote(each) for each in paths]
            self.put(" ".join([self.value, *quoted]).strip())
        return bool(found)

    async def paste(self, text: str) -> None:
        if not await self.attach(text):
            await super().paste(text)


class _Prompt(Area):
    def __init__(self, value: str, files: _Files) -> None:
        super().__init__(value)
        self._files = files

    async def paste(self, text: str) -> None:
        if not await self._files.attach(text):
            await super().paste(text)


def fields(values: Values) -> dict[str, Field]:
    files = _Files(values.get("Files", ""), "drop a file on the prompt, or type its path")
    return {"Prompt": _Prompt(values.get("Prompt", ""), files), "Files": files}


def files(values: Values) -> list[str]:
    if os.path.isfile(whole := os.path.abspath(os.path.expanduser(values["Files"].strip()))):
        return [whole]  # one path needs no quotes
    try:
        paths = shlex.split(values["Files"])
    except ValueError:
        raise FleetError(Code.BAD_INPUT, "a quote under Files is not closed") from None
    return [os.path.abspath(os.path.expanduser(each)) for each in paths]


class PromptForm(Form):
    def __init__(self, title: str, about: str, values: Values) -> None:
        super().__init__(title, "send", fields(values), about=about)

    def fault(self) -> str | None:
        return None if self.values["Prompt"].strip() else "Nothing has been typed."
