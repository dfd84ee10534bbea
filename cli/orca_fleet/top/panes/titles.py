"""The line above a pane."""

from rich.text import Text

from orca_fleet.top.lines import STYLES
from orca_fleet.top.panes.pane import Pane

CLOSE = " \u00d7 "


def remark(pane: Pane) -> str:
    if pane.trouble:
        return "not connected"
    if back := pane.picture.history.rows_back:
        return f"{back} rows back"
    if pane.ended:
        return "Enter wakes it" if pane.hibernated else "Enter closes"
    if pane.only_watches:
        return "keys do not reach it"
    if pane.picture.region.width < pane.size()[0]:
        return f"{pane.picture.region.width} of {pane.size()[0]} columns"
    if pane.picture.top:
        return f"{pane.picture.region.height} of {pane.size()[1]} rows"
    return ""


def facts(pane: Pane) -> tuple[object, ...]:
    """What may change in a title while the panes stay as they are. It is cheaper than the title."""
    return pane.name, pane.row and (pane.row.word, pane.row.host), remark(pane)


def title(pane: Pane, width: int, *, is_current: bool) -> Text:
    has_keys, row = pane.picture.has_keys, pane.row
    rule, style = ("\u2501", "blue") if has_keys else ("\u2500", "bright_black")
    name_style = "bold reverse blue" if has_keys else "bold underline" if is_current else "bold"
    line = Text.assemble((rule, style), (f" {pane.name} ", name_style))
    if row:
        line.append(f" {row.mark} {row.word} ", STYLES[row.category])
    if said := remark(pane):
        line.append(f" {said} ", "italic yellow")
    if row:
        line.append(f" {row.agent} on {row.host} " if row.agent else f" on {row.host} ", "dim")
    room = max(0, width - len(CLOSE))
    line.truncate(room, overflow="ellipsis")
    return line + Text(rule * (room - line.cell_len) + CLOSE, style)
