"""The command that screens raters."""

import click

import mixedrec as mr
from mixedrec.cli.output import check_output, csv_option, emit, note
from mixedrec.cli.source import Source, reads_ratings
from mixedrec.errors import MixedrecError


@click.command()
@reads_ratings
@csv_option
def raters(source: Source, output: str | None) -> None:
    """Flag raters who answer at random, reverse the scale or give one score."""
    check_output(output, source.file)
    fit = source.fit(*source.read())
    table = mr.screen_raters(fit, source.item, source.user)
    flagged = table.index[table["flagged"]]
    note(f"Flagged: {len(flagged):,} of {len(table):,} raters. Nobody is dropped.")
    emit(table, output)
    try:
        for label, without in (("all raters", ()), ("the unflagged", flagged))[: 1 + bool(len(flagged))]:
            found = mr.reliability(fit, source.item, source.user, without=without)
            icc = found.table["icc"][found.table["kind"] == found.kind]
            note(f"With {label}: " + ", ".join(f"{name} = {value:.2f}" for name, value in icc.items()))
    except MixedrecError as error:
        note(str(error))
