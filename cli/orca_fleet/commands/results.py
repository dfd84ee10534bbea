"""The commands about the work that jobs have done."""

import typer

app = typer.Typer()
