"""Results go to standard output or a file, and notes to standard error."""

import sys
from typing import Any

import click


def _table_name(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path is not None:
        from mixedrec.data.output import check_table_name

        check_table_name(path)
    return path


csv_option = click.option(
    "-o", "--output", metavar="FILE", callback=_table_name, help="Write to this .csv or .parquet file."
)


def note(text: str) -> None:
    click.echo(text, err=True)


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any long work, a path that cannot be written or is one of the inputs."""
    if path is not None:
        from mixedrec.data.output import check_writable

        check_writable(path, *inputs)


def emit(table: Any, path: str | None) -> None:
    """Write CSV or Parquet, or an aligned table if a person is reading."""
    from mixedrec.data import write_table

    if path is None and sys.stdout.isatty():
        click.echo(table.to_string(index=any(table.index.names), float_format="{:.4g}".format))
    else:
        write_table(table, sys.stdout if path is None else path)
        sys.stdout.flush()
