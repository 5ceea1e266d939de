"""The best and worst items, harsh and lenient raters, and reliability."""

from __future__ import annotations

from functools import partial

import numpy as np

from mixedrec import plots
from mixedrec.plots.levels import board_names
from mixedrec.report import words
from mixedrec.report.content import Block, Figure, Panel, Paragraph, Section, Table
from mixedrec.report.study import Study
from mixedrec.report.words import count, counted, numbers

_LONGEST_NAME = 70


def section(study: Study) -> Section:
    text = (
        f"A score is the level's expected {study.row} with the other factors at their average, so a few "
        f"lucky {study.row}s count for less than many good ones. Each rank has a 95% interval from "
        "simulation, stretched if need be to include the rank itself: where two overlap widely, the order "
        "is not settled. Where many levels have few "
        f"{study.row}s, some of them may well be the best, so even the leader's chance can be small."
    )
    blocks: list[Block] = [Paragraph(text)]
    for name in study.main[::-1]:
        blocks += _boards(study, name, raters=name != study.main[-1])
    return Section("Rankings and reliability", blocks + _reliability(study))


def _boards(study: Study, name: str, raters: bool) -> list[Block]:
    noun, levels = study.noun(name), int(study.description.counts["levels"][name])
    if study.has_no_variance(name):
        return [Paragraph(f"The variance of {noun}s is estimated as zero, so they are not ranked.")]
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
            f"P({'bottom' if worst else 'top'}\N{NO-BREAK SPACE}{k})": map(_chance, board["p_top"]),
        }
        blocks.append(Table.of(f"{title}{', with the lowest as rank 1' * worst}.", columns, 2))
    if not raters:
        panels = [
            Panel(f"ranks-{position + 1}", title, partial(plots.leaderboard, board, title=title))
            for position, (title, board) in enumerate(boards.items())
        ]
        blocks.append(Figure(f"Ranks among {counted(levels, noun)}, with 95% intervals.", panels))
    return blocks


def _chance(p: float) -> str:
    return "< 0.01" if p < 0.01 else "> 0.99" if p > 0.99 else f"{p:.2f}"


def _clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _reliability(study: Study) -> list[Block]:
    if (found := study.reliability) is None:
        return [Paragraph(f"It could not be estimated. {study.refused['reliability']}", "Reliability.")]
    table, noun, row = found.table, study.noun(found.target), study.row
    single, mean = table["icc"][table["kind"] == ("agreement" if found.rater else "one-way")]
    needed = found.raters_needed(0.8)
    text = (
        f"As a measure of its {noun}, one {row} has a reliability of {single:.2f}, and the mean of "
        f"{found.k:.1f} (the harmonic mean count) has {mean:.2f}. "
    )
    text += (
        f"Reaching 0.8 takes {counted(int(needed), row)} per {noun}."
        if needed < np.inf
        else "No number reaches 0.8."
    )
    columns = {
        "Name": table.index,
        "Kind": table["kind"],
        "Of": table["unit"].map({"single": f"one {row}", "average": f"the {noun}'s mean"}),
        "ICC": numbers(table["icc"], 3, 1),
        "95% interval": words.ranges(numbers(table["lower"], 3, 1), numbers(table["upper"], 3, 1)),
    }
    caption = "Intraclass correlations (ICCs), under Shrout and Fleiss' names."
    return [Paragraph(text, "Reliability."), Table.of(caption, columns, 3)]
