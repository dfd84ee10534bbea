"""How the room is divided between panes: a tree whose leaves are the panes."""

from collections.abc import Iterator
from dataclasses import dataclass

from textual.geometry import Region

from orca_fleet.top.panes.pane import Pane

# A pane's title and three rows, wide enough for a short prompt.
LEAST_COLUMNS, LEAST_ROWS = 20, 4


@dataclass(eq=False)
class Split:
    """Two parts side by side, with a line between them, or else one above the other."""

    beside: bool
    first: "Tree"
    second: "Tree"
    # The first part's share of the room.
    share: float = 0.5

    def divide(self, room: Region) -> tuple[Region, Region]:
        x, y, width, height = room
        length = width - 1 if self.beside else height
        along = 0 if self.beside else 1
        most = length - least(self.second)[along]
        cut = max(least(self.first)[along], min(round(length * self.share), most))
        if self.beside:
            return Region(x, y, cut, height), Region(x + cut + 1, y, length - cut, height)
        return Region(x, y, width, cut), Region(x, y + cut, width, length - cut)

    def move_edge(self, room: Region, x: int, y: int) -> None:
        """Puts the line between the parts, or the second part's title, at that place."""
        share = (x - room.x) / (room.width - 1) if self.beside else (y - room.y) / room.height
        self.share = max(0.0, min(share, 1.0))

    def edge(self, room: Region) -> Region:
        first, second = self.divide(room)
        if self.beside:
            return Region(first.right, room.y, 1, room.height)
        return Region(room.x, second.y, room.width, 1)


Tree = Split | Pane


def least(tree: Tree) -> tuple[int, int]:
    """The columns and rows that it needs."""
    if not isinstance(tree, Split):
        return LEAST_COLUMNS, LEAST_ROWS
    (width, height), (other_width, other_height) = least(tree.first), least(tree.second)
    if tree.beside:
        return width + 1 + other_width, max(height, other_height)
    return max(width, other_width), height + other_height


def fits(tree: Tree, room: Region) -> bool:
    width, height = least(tree)
    return width <= room.width and height <= room.height


def leaves(tree: Tree) -> list[Pane]:
    return [*leaves(tree.first), *leaves(tree.second)] if isinstance(tree, Split) else [tree]


def place(tree: Tree, room: Region) -> Iterator[tuple[Tree, Region]]:
    """Every split and leaf with its room, the outer ones first."""
    yield tree, room
    if isinstance(tree, Split):
        first, second = tree.divide(room)
        yield from place(tree.first, first)
        yield from place(tree.second, second)


def replaced(tree: Tree, leaf: Pane, new: Tree) -> Tree:
    if not isinstance(tree, Split):
        return new if tree is leaf else tree
    return Split(tree.beside, replaced(tree.first, leaf, new), replaced(tree.second, leaf, new), tree.share)


def without(tree: Tree, leaf: Pane) -> Tree | None:
    if not isinstance(tree, Split):
        return None if tree is leaf else tree
    first, second = without(tree.first, leaf), without(tree.second, leaf)
    if first is None or second is None:
        return second if first is None else first
    return Split(tree.beside, first, second, tree.share)


def grow(tree: Tree, room: Region, leaf: Pane, *, beside: bool, cells: int) -> None:
    """Moves the nearest edge in that direction, so that the leaf gains so many columns or rows."""
    for part, region in reversed(list(place(tree, room))):
        if isinstance(part, Split) and part.beside == beside and leaf in leaves(part):
            step = cells if leaf in leaves(part.first) else -cells
            edge = part.edge(region)
            part.move_edge(region, edge.x + step, edge.y + step)
            return


def even_out(tree: Tree) -> None:
    if isinstance(tree, Split):
        along = 0 if tree.beside else 1
        first, second = least(tree.first)[along] + tree.beside, least(tree.second)[along] + tree.beside
        tree.share = first / (first + second)
        even_out(tree.first)
        even_out(tree.second)
