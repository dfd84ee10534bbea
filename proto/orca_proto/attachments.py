"""The files that go with a prompt: their limits, their names on a host, and how a prompt lists them.

A stored prompt ends with a line for each of its files. The line has no host's path, so the prompt can wait
and move like any other. Whoever writes such a line can name only a file that the job has been given.
"""

import os
import re
import unicodedata
from collections.abc import Iterable

from orca_proto.errors import Code, FleetError
from orca_proto.sizes import amount
from orca_proto.v1.attachments_pb2 import Attachment

# More than any model takes at once. It is kept on the way, so larger files are for `cp`.
SIZE_LIMIT = 100_000_000
# For one prompt or paste. Anthropic's models take no more images of full size.
MOST_FILES = 20
# The images that every tested agent and model takes.
IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
# Their folder among the files of a move.
IN_MOVE = "attachments"
# A move sends a name in hexadecimal, in at most twice this.
_NAME_BYTES = 100
_SUFFIX_BYTES = 20
# Tells files of one name apart.
_FOLDER_DIGITS = 12
REFERENCE = re.compile(rf"[0-9a-f]{{{_FOLDER_DIGITS}}}/\w[\w.-]*")
_LINE = re.compile(rf"\[attached: ({REFERENCE.pattern})\]")


def plain_name(name: str) -> str:
    """Has no character that a shell, or an agent that looks for paths, would need escaped."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFC", name))
    suffix = _cut(_plain(suffix), _SUFFIX_BYTES)
    stem = _cut(_plain(stem), _NAME_BYTES - _SUFFIX_BYTES - 1) or "file"
    return f"{stem}.{suffix}" if suffix else stem


def _plain(text: str) -> str:
    return re.sub(r"[^\w.]+|\.{2,}", "-", text).strip("-.")


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore").rstrip("-.")


def check_size(name: str, size: int) -> None:
    if size > SIZE_LIMIT:
        raise FleetError(
            Code.BAD_INPUT,
            f"{name} has {amount(size)}, and an attached file may have {amount(SIZE_LIMIT)}",
            "`orca-fleet cp` copies a file of any size.",
        )


def check_count(count: int) -> None:
    if count > MOST_FILES:
        fault = f"{count} files were given, and {MOST_FILES} can be attached at once"
        raise FleetError(Code.BAD_INPUT, fault, "Attach an archive, or use `orca-fleet cp`.")


def check(file: Attachment) -> Attachment:
    is_plain = REFERENCE.fullmatch(reference(file)) and len(file.name.encode()) <= _NAME_BYTES
    if not is_plain or not re.fullmatch(r"[0-9a-f]{64}", file.sha256):
        raise FleetError(Code.BAD_INPUT, f"{file.name[:100]!r} is not the name of an attached file")
    check_size(file.name, file.size)
    return file


def reference(file: Attachment) -> str:
    """Its path in the folder of its job's attachments."""
    return f"{file.sha256[:_FOLDER_DIGITS]}/{file.name}"


def listed(text: str, files: Iterable[Attachment]) -> str:
    return "\n".join([text, *(line(reference(each)) for each in files)])


def line(reference: str) -> str:
    return f"[attached: {reference}]"


def listed_last(draft: str) -> str:
    """For a draft that has the lines of its files where they were dropped. Each leaves its name there."""
    references = dict.fromkeys(_LINE.findall(draft))
    return "\n".join([_LINE.sub(lambda found: found[1].partition("/")[2], draft), *map(line, references)])


def split(prompt: str) -> tuple[str, list[str]]:
    """Its text, and the references that `listed` has added."""
    text, references = prompt, list[str]()
    while len(references) < MOST_FILES:
        before, _, last = text.rpartition("\n")
        if not before.strip() or not (found := _LINE.fullmatch(last)):
            break
        text = before
        references.insert(0, found[1])
    return text, references
