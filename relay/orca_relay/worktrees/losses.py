"""Things that exist only in a worktree, by their kind."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from orca_machine.git.run import readable, some
from orca_proto.loss_kinds import LossKind
from orca_proto.v1 import code_pb2

# Enough to judge a loss by, and little enough for a listing of many worktrees.
_NAMES_SENT = 50


@dataclass
class Losses:
    # Paths from the top of the worktree, or labels of commits.
    names: dict[LossKind, list[str]] = field(default_factory=dict)
    # The sizes of ignored files and folders.
    sizes: dict[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.names)

    def add(self, kind: LossKind, names: Iterable[str]) -> None:
        for name in names:
            self.names.setdefault(kind, []).append(name)

    def extend(self, other: "Losses") -> None:
        for kind, names in other.names.items():
            self.add(kind, names)
        self.sizes |= other.sizes

    def leave_out(self, kind: LossKind, names: Container[str]) -> None:
        if kept := [name for name in self.names.pop(kind, []) if name not in names]:
            self.names[kind] = kept

    def describe(self) -> str:
        return "; ".join(f"{kind} ({some(names)})" for kind, names in self.names.items())

    def on_wire(self) -> list[code_pb2.Loss]:
        return [
            code_pb2.Loss(
                kind=kind,
                count=len(names),
                names=map(readable, names[:_NAMES_SENT]),
                sizes=[self.sizes[name] for name in names[:_NAMES_SENT] if kind is LossKind.IGNORED],
            )
            for kind, names in self.names.items()
        ]
