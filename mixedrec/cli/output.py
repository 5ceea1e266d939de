"""Results go to standard output or a file, and notes to standard error."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from mixedrec.errors import MixedrecError


def _csv_name(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path is not None:
        from mixedrec.data.output import check_csv_name

        check_csv_name(path)
    return path


csv_option = click.option(
    "-o", "--output", metavar="FILE", callback=_csv_name, help="Write CSV to this file."
)


def note(text: str) -> None:
    click.echo(text, err=True)


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any long work, a path that cannot be written or is one of the inputs."""
    if path is None:
        return
    target = Path(path).expanduser()
    sources = [Path(name).expanduser() for name in inputs if name]
    if target.is_dir() or path.endswith(os.sep):
        raise MixedrecError(f"Cannot write {path}: it is a folder. Give a file name.")
    if target.is_file() and any(source.exists() and target.samefile(source) for source in sources):
        raise MixedrecError(f"Cannot write {path}: it is also an input. Choose another name.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise MixedrecError(f"Cannot write {path}: its folder does not exist, or it is read-only.")


def emit(table: Any, path: str | None) -> None:
    """Write CSV, or an aligned table if a person is reading."""
    from mixedrec.data import write_csv

    if path is None and sys.stdout.isatty():
        click.echo(table.to_string(index=any(table.index.names), float_format="{:.4g}".format))
    else:
        write_csv(table, sys.stdout if path is None else path)
        sys.stdout.flush()
