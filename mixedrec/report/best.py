"""The findings that a reader of ratings wants first: what is best, and how reliable the ratings are."""

from __future__ import annotations

import numpy as np

from mixedrec.plots.levels import board_names
from mixedrec.ratings.agreement import USUAL_RELIABILITY
from mixedrec.report import words
from mixedrec.report.content import Paragraph
from mixedrec.report.study import Study
from mixedrec.report.words import counted, numbers
from mixedrec.text import one_line

_NAMED = 3
_SETTLED = 0.95  # the chance of being first from which the leader is called clear


def findings(study: Study) -> list[Paragraph]:
    found = []
    if (target := study.target) is not None and study.is_ranked(target) and not study.has_no_variance(target):
        found.append(_leaders(study, target))
    if (reliability := study.reliability) is not None:
        mean = reliability.table["icc"][reliability.table["kind"] == reliability.kind].iloc[-1]
        lead = f"A typical {study.noun(reliability.target)}'s mean has a reliability of {mean:.2f}."
        found.append(Paragraph(reliability_text(study), lead))
    return found


def _leaders(study: Study, target: str) -> Paragraph:
    noun, levels = study.noun(target), int(study.description.counts["levels"][target])
    board, unit = study.board(target, min(_NAMED, levels), False, 1), study.description.response["sd"]
    names, scores = list(map(one_line, board_names(board))), numbers(board["score"], 2 + (unit >= 1), unit)
    others = words.listed(f"{name} ({score})" for name, score in zip(names[1:], scores[1:], strict=True))
    chance = board["p_top"].iloc[0]
    text = (
        f"Its {study.expected} is {scores[0]}, from {counted(int(board['n'].iloc[0]), study.row)}. Next "
        f"come{'s' * (len(board) == 2)} {others}. Its chance of truly being first of all {levels:,} is "
        f"{words.chance(chance)}" + ("." if chance >= _SETTLED else ", so first place is not settled.")
    )
    return Paragraph(text, f"The top {noun} is {names[0]}.")


def reliability_text(study: Study) -> str:
    found = study.reliability
    assert found is not None
    noun, unit = study.noun(found.target), study.row if found.rater is None else study.noun(found.rater)
    single, mean = found.table["icc"][found.table["kind"] == found.kind]
    needed = found.raters_needed()
    text = (
        f"As a measure of each {noun}, one {unit} has a reliability of {single:.2f}, and the mean of "
        f"{found.k:.1f} (the harmonic mean count) has {mean:.2f}. "
    )
    text += (
        f"Reaching {USUAL_RELIABILITY} takes {counted(int(needed), unit)} per {noun}."
        if needed < np.inf
        else f"No number reaches {USUAL_RELIABILITY}."
    )
    if study.generalized:
        text += f" These figures are on the latent scale, not that of the raw {study.row}s."
    return text
