"""The one error type that crosses processes, and what each of its codes lets a caller do."""

from collections.abc import Iterable
from enum import StrEnum


class Code(StrEnum):
    # The caller's input. Nothing was done.
    BAD_INPUT = "bad_input"
    NOT_FOUND = "not_found"
    NAME_TAKEN = "name_taken"
    REQUEST_CONFLICT = "request_conflict"

    # A definite refusal or failure.
    FAILED = "failed"
    JOB_RUNNING = "job_running"
    JOB_EXITED = "job_exited"
    INPUT_FULL = "input_full"
    UNSAVED_WORK = "unsaved_work"
    CONFLICT = "conflict"
    SETUP_FAILED = "setup_failed"
    # An agent exited as it started, or is signed out.
    LAUNCH_FAILED = "launch_failed"
    NOT_DELIVERED = "not_delivered"
    # It was sent, and the agent gave no sign of having got it.
    UNCONFIRMED = "unconfirmed"
    NOT_ASKED = "not_asked"
    # The caller is a job or a device, and this is outside what it was granted.
    NOT_ALLOWED = "not_allowed"
    NO_SPACE = "no_space"
    INTERNAL = "internal"
    # The receiver lacks the commit: send it, then repeat the request.
    CODE_MISSING = "code_missing"

    # A host needs a person.
    AUTH_FAILED = "auth_failed"
    HOST_KEY_UNKNOWN = "host_key_unknown"
    HOST_KEY_CHANGED = "host_key_changed"
    WRONG_RELAY = "wrong_relay"
    UNSUPPORTED_HOST = "unsupported_host"

    # The request was never sent.
    UNREACHABLE = "unreachable"
    # The request was sent and no answer came: repeat it under the same request id.
    OUTCOME_UNKNOWN = "outcome_unknown"
    TIMEOUT = "timeout"


NO_ANSWER = frozenset({Code.UNREACHABLE, Code.OUTCOME_UNKNOWN})


class FleetError(Exception):
    """Something failed: `code` is for programs, `message` says why, `hint` says what to do next."""

    def __init__(self, code: str, message: str, hint: str = "", *, fingerprint: str = "") -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint
        self.fingerprint = fingerprint

    def __str__(self) -> str:
        return self.message


def unknown(kind: str, name: str, known: Iterable[str], hint: str) -> FleetError:
    import difflib

    known = list(known)
    longer = [each for each in known if name and each.startswith(name)]
    near = difflib.get_close_matches(name[:100], known, 1) or longer
    return FleetError(
        Code.NOT_FOUND, f"there is no {kind} {name!r}", f"Did you mean {near[0]}? {hint}" if near else hint
    )
