"""The report on a table of votes."""

from __future__ import annotations

from functools import partial
from typing import Any

import pandas as pd

from mixedrec import plots, ratings
from mixedrec.data.votes import repeated_prompt, votes_in_place_of_ratings
from mixedrec.estimators.votes.model import PairwiseResults, pairwise
from mixedrec.formula.table import as_table
from mixedrec.markup import TextTable
from mixedrec.plots.levels import MOST_NAMED, board_names
from mixedrec.report import words
from mixedrec.report.content import Block, Chart, Code, Figure, Paragraph, Section
from mixedrec.report.words import count, counted, numbers, percent
from mixedrec.report.writers import Document

_MOST_LISTED, _MOST_COMPARED = 200, 12


def fit_if_votes(data: Any, weights: Any, link: str | None, solver: str, seed: int) -> PairwiseResults | None:
    """Fit a table that has the usual columns of votes; otherwise return None."""
    columns = as_table(data).source
    if (found := votes_in_place_of_ratings(list(columns))) is None or found.winner is None:
        return None
    options = {"by": repeated_prompt(columns, found.left), "weights": weights, "link": link or "logit"}
    return pairwise(data, found.left, found.right, found.winner, **options).fit(solver=solver, seed=seed)


def votes_document(
    fit: PairwiseResults,
    title: str | None = None,
    source: str | None = None,
    labels: object = None,
    seed: int = 0,
) -> Document:
    board = ratings.leaderboard(fit, top=_MOST_LISTED, k=1, labels=labels, seed=seed)
    pairs = ratings.head_to_head(fit, list(board.index[:_MOST_COMPARED]))
    size = len(fit.spec.random[0].levels)
    data = (
        f"There are {counted(fit.nobs, 'vote')} among {counted(size, 'contestant')}. {source or ''}".strip()
    )
    findings = [_leader(board, pairs), Paragraph(data, "Data.")]
    if fit.remarks:
        doubtful = not fit.converged or "component" in board
        findings.append(Paragraph(" ".join(fit.remarks), "Caution." if doubtful else "Notes.", doubtful))
    sections = [_leaderboard(board, size), _chances(fit, len(board)), _method(fit)]
    heading = "Rankings from votes" if title is None else str(title)
    results = {"fit": fit, "leaderboard": board, "head_to_head": pairs}
    return Document(heading, str(fit.spec.formula), findings, sections, results)


def _leader(board: pd.DataFrame, pairs: pd.DataFrame) -> Paragraph:
    (first, second), gap = board_names(board)[:2], pairs.iloc[0]
    if not gap["linked"]:
        text = f"{first} and {second} have the highest scores, but no chain of games links them."
        return Paragraph(text, "The votes cannot name one leader.")
    lower, upper = (f"{gap[end]:z.2f}" for end in ("lower", "upper"))
    ties = f", with {percent(gap['tie'])} tied" * bool(gap["tie"])
    text = (
        f"{first} is {gap['estimate']:.2f} stronger than {second} (95% interval {lower} to {upper}), and "
        f"would win {percent(gap['win'])} of their votes and lose {percent(gap['loss'])}{ties}."
    )
    clear = gap["lower"] > 0 and board["p_top"].iloc[0] > 0.95
    return Paragraph(text, f"The leader is {first}." if clear else "The first place is not settled.")


def _leaderboard(board: pd.DataFrame, size: int) -> Section:
    text = (
        "A score is a strength above that of the average contestant. It allows for who met whom, and a few "
        "lucky votes count for less than many good ones. Where two rank intervals overlap widely, the order "
        "is not settled."
    )
    columns = {
        "Rank": map(count, board["rank"]),
        "Contestant": board_names(board),
        "Votes": map(count, board["n"]),
        "Points won": map(percent, board["raw_mean"]),
        "Score": numbers(board["score"], 3, 1),
        "SE": numbers(board["se"], 3, 1),
        "Rank interval": words.ranges(map(count, board["rank_lower"]), map(count, board["rank_upper"])),
        "P(first)": map(words.chance, board["p_top"]),
    }
    columns |= {"Linked set": map(count, board["component"])} if "component" in board else {}
    which = "All" if len(board) == size else f"The first {len(board)} of"
    caption = f"{which} {counted(size, 'contestant')}, with 95% rank intervals. A tie is half a point."
    chart = Chart("ranks", "Ranks and their intervals", partial(plots.leaderboard, board))
    figure = Figure(f"The first {min(len(board), MOST_NAMED)} ranks, with 95% intervals.", [chart])
    return Section("Leaderboard", [Paragraph(text), TextTable.of(caption, columns, 2), figure])


def _chances(fit: PairwiseResults, size: int) -> Section:
    chart = Chart("wins", "Win probabilities", partial(plots.win_probabilities, fit, _MOST_COMPARED))
    caption = (
        f"The chance that each row beats each column, among the first {min(size, _MOST_COMPARED)}. A tie "
        "counts as half, and each position is equally likely."
    )
    return Section("Win probabilities", [Figure(caption, [chart])])


def _method(fit: PairwiseResults) -> Section:
    text = (
        "The chance of a win follows the difference in strength, as in Bradley and Terry's model, and a tie "
        "is a middle outcome. Strengths are random effects, so an unbeaten contestant has a finite score. "
        "Their spread has a weak prior, which matters only with few votes or contestants. "
    )
    if groups := [str(factor.by[-1]) for factor in fit.spec.random[1:]]:
        text += f"Strengths vary by {words.listed(groups)}, and scores are averages over new ones."
    else:
        text += "Votes count as independent. If many share a prompt or a voter, name that column with --by."
    blocks: list[Block] = [Paragraph(text), Code("", str(fit.summary()))]
    return Section("The model", blocks)
