"""Which panes there are, where each one is, and which has the keys."""

from collections.abc import Mapping

from textual.geometry import Region

from orca_fleet.top.panes import splits
from orca_fleet.top.panes.pane import Pane
from orca_fleet.top.panes.splits import Split, Tree
from orca_fleet.views.rows import JobRow
from orca_proto.errors import Code, FleetError
from orca_proto.terminal_sizes import LEAST_AGENT_SIZE

# The list beside the panes, with its line.
_NARROWEST_LIST, _USUAL_LIST, _WIDEST_LIST = 29, 36, 46


def list_columns(width: int) -> int:
    """The list gives way as far as it can to two whole agents, or to one. 0 if it has no room."""
    beside_one = width - LEAST_AGENT_SIZE[0]
    beside_two = beside_one - LEAST_AGENT_SIZE[0] - 1
    if beside_two >= _NARROWEST_LIST:
        return min(beside_two, _WIDEST_LIST)
    return min(beside_one, _USUAL_LIST) if beside_one >= _NARROWEST_LIST else 0


def successor(job_id: str, name: str, jobs: Mapping[str, JobRow]) -> JobRow | None:
    """The job itself; or, once it has ended, the one that a resume, a restart or a move gave its name."""
    row = jobs.get(job_id)
    if row and row.verdict != "exited":
        return row
    return next((each for each in jobs.values() if each.name == name), row)


class Board:
    def __init__(self) -> None:
        self.tree: Tree | None = None
        self.current: Pane | None = None
        self.zoomed = False
        # Whether the keys go to the current pane, and not to the list.
        self.typing = False
        self.room = Region()
        # Each pane in view, with its title; and each split in view.
        self.placed: dict[Pane, Region] = {}
        self.edges: dict[Split, Region] = {}

    @property
    def panes(self) -> list[Pane]:
        return splits.leaves(self.tree) if self.tree else []

    @property
    def typed_in(self) -> Pane | None:
        return self.current if self.typing else None

    def showing(self, job_id: str) -> Pane | None:
        return next((pane for pane in self.panes if pane.job_id == job_id), None)

    def at(self, x: int, y: int) -> Pane | None:
        return next((pane for pane, region in self.placed.items() if region.contains(x, y)), None)

    def arrange(self, room: Region) -> None:
        """Where the panes do not all fit, the current one has the whole room."""
        self.room, self.placed, self.edges = room, {}, {}
        if self.tree and self.current and splits.fits(self.current, room):
            alone = self.zoomed or not splits.fits(self.tree, room)
            for part, region in splits.place(self.current if alone else self.tree, room):
                if isinstance(part, Split):
                    self.edges[part] = region
                else:
                    self.placed[part] = region
        for pane in self.panes:
            region = self.placed.get(pane, Region())
            pane.set_focus(has_keys=pane is self.typed_in)
            pane.place(region.shrink((1, 0, 0, 0)) if region else region)

    def replace(self, pane: Pane) -> None:
        """Puts it where the current one is."""
        if self.tree and self.current:
            self.tree = splits.replaced(self.tree, self.current, pane)
            self.current.close()
        else:
            self.tree = pane
        self.current = pane

    def split(self, pane: Pane, room: Region, *, beside: bool) -> None:
        if not self.tree or not self.current:
            return self.replace(pane)
        tree = splits.replaced(self.tree, self.current, Split(beside, self.current, pane))
        if not splits.fits(tree, room):
            width, height = splits.least(tree)
            raise FleetError(
                Code.BAD_INPUT,
                f"another pane needs {width}x{height}, and there is room for {room.width}x{room.height}",
                "Make the terminal larger, or close a pane with w.",
            )
        self.tree, self.current, self.zoomed = tree, pane, False
        return None

    def roomy_side(self, room: Region) -> bool | None:
        """True if the current pane has room for two agents side by side; False if for one above another."""
        if not self.tree or self.zoomed:
            return None
        region = next(region for part, region in splits.place(self.tree, room) if part is self.current)
        columns, rows = LEAST_AGENT_SIZE
        if region.width > 2 * columns:
            return True
        return False if region.height >= 2 * (rows + 1) else None

    def remove(self, pane: Pane) -> None:
        assert self.tree
        before = self.panes.index(pane)
        self.tree = splits.without(self.tree, pane)
        pane.close()
        if pane is self.current:
            # Keys that were meant for it must not reach another job.
            self.current, self.typing = self.panes[max(0, before - 1)] if self.tree else None, False
            self.zoomed = False

    def step(self, steps: int) -> None:
        if self.current:
            panes = self.panes
            self.current = panes[(panes.index(self.current) + steps) % len(panes)]
