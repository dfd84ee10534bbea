"""What covers a terminal that is too small. The screen under it stays as it is, and still gets the keys."""

from textual.app import App
from textual.widgets import Static

# The start form still fits.
LEAST_COLUMNS, LEAST_ROWS = 60, 16


class _Cover(Static):
    pass


def check(app: App[None], columns: int, rows: int) -> None:
    """Call it when the size or the screen has changed."""
    is_too_small = columns < LEAST_COLUMNS or rows < LEAST_ROWS
    text = f"This terminal is {columns}x{rows}, and top needs {LEAST_COLUMNS}x{LEAST_ROWS}."
    for screen in app.screen_stack:
        covers = list(screen.query(_Cover))
        if is_too_small and not covers and screen.is_running:
            screen.mount(_Cover(text))
        for cover in covers:
            cover.update(text)
            cover.set_class(not is_too_small, "gone")
