"""The best and worst items, harsh and lenient raters, and reliability."""

from __future__ import annotations

from functools import partial

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.plots.levels import board_names
from mixedrec.report import best, words
from mixedrec.report import raters as screened
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import count, counted, numbers

_LONGEST_NAME = 70


def section(study: Study) -> Section:
    if not any(map(study.is_ranked, study.main)):
        return Section("Reliability", _reliability(study))
    others = (
        "averaged over any other factors" if study.generalized else "with the other factors at their average"
    )
    text = (
        f"A score is the level's {study.expected}, {others}. It is shrunk, so a few "
        f"lucky {study.row}s count for less than many good ones. Each rank has a 95% interval from "
        "simulation, stretched if need be to include the rank itself: where two overlap widely, the order "
        "is not settled. Where many levels have few "
        f"{study.row}s, some of them may well be the best, so even the leader's chance can be small."
    )
    blocks: list[Block] = [Paragraph(text)]
    if (sentence := study.ranking.sentence) is not None:
        blocks.append(
            Paragraph(f"{sentence} The rest of this report uses the model without it.", "Popularity.")
        )
    for name in filter(study.is_ranked, study.main[::-1]):
        blocks += _boards(study, name, raters=study.is_rater(name))
    return Section("Rankings and reliability", blocks + _reliability(study) + screened.blocks(study))


def _boards(study: Study, name: str, raters: bool) -> list[Block]:
    noun, levels = study.noun(name), int(study.description.counts["levels"][name])
    if study.has_no_variance(name):
        return [Paragraph(f"The variance of {noun}s is estimated as zero, so they are not ranked.")]
    if name == study.rater and len(study.flagged):
        noun, levels = f"unflagged {noun}", levels - len(study.flagged)
        if levels < 2:
            return []
    ends = ("most lenient", "harshest") if raters and study.row == "rating" else ("top", "bottom")
    if levels <= 2 * study.top:
        k = max(min(study.top, levels // 3), 1)
        boards = {f"All {noun}s, from {ends[0]} to {ends[1]}": study.board(name, levels, False, k)}
    else:
        top = k = max(study.top // 2, 1) if raters else study.top
        boards = {f"The {end} {noun}s": study.board(name, top, end == ends[1], k) for end in ends}
    blocks: list[Block] = []
    for worst, (title, board) in enumerate(boards.items()):
        unit = study.description.response["sd"]
        values = {
            column: numbers(board[column], 2 + (unit >= 1), unit) for column in ("raw_mean", "score", "se")
        }
        columns = {
            "Rank": map(count, board["rank"]),
            "Name" if board.columns[0] != "n" else "ID": map(_clipped, board_names(board)),
            "n": map(count, board["n"]),
            "Raw mean": values["raw_mean"],
            "Score": values["score"],
            "SE": values["se"],
            "Rank interval": words.ranges(map(count, board["rank_lower"]), map(count, board["rank_upper"])),
            f"P({'bottom' if worst else 'top'}\N{NO-BREAK SPACE}{k})": map(words.chance, board["p_top"]),
        }
        place = f"among the {k} {'lowest' if worst else 'highest'}" if k > 1 else "first"
        caption = f"{title}{', with the lowest as rank 1' * worst}. "
        caption += f"The last column is the chance of truly being {place} of all {levels:,}."
        blocks.append(TextTable.of(caption, columns, 2))
    if name == study.main[-1]:
        charts = [
            Chart(f"ranks-{position + 1}", title, partial(plots.leaderboard, board, title=title))
            for position, (title, board) in enumerate(boards.items())
        ]
        blocks.append(Figure(f"Ranks among {counted(levels, noun)}, with 95% intervals.", charts))
    return blocks


def _clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _reason(study: Study) -> str:
    """Return why there are no ICCs, with the arguments of `report` in place of those of `reliability`."""
    return (
        study.refused["reliability"]
        .replace("with target=", "with item=")
        .replace("with rater=", "with user=")
    )


def _reliability(study: Study) -> list[Block]:
    if (found := study.reliability) is None:
        return [Paragraph(f"It could not be estimated. {_reason(study)}", "Reliability.")]
    table, noun = found.table, study.noun(found.target)
    unit = study.row if found.rater is None else study.noun(found.rater)
    columns = {
        "Name": table.index,
        "Kind": table["kind"],
        "Of": table["unit"].map({"single": f"one {unit}", "average": f"the {noun}'s mean"}),
        "ICC": numbers(table["icc"], 3, 1),
        "95% interval": words.ranges(numbers(table["lower"], 3, 1), numbers(table["upper"], 3, 1)),
    }
    caption = f"Intraclass correlations (ICCs) for {noun}s, under Shrout and Fleiss' names."
    return [Paragraph(best.reliability_text(study), "Reliability."), TextTable.of(caption, columns, 3)]
