"""The raters that screening flags, and the reliability with and without them."""

from __future__ import annotations

import pandas as pd

from mixedrec import ratings
from mixedrec.markup import TextTable
from mixedrec.plots.levels import level_names
from mixedrec.ratings.screening import REASONS
from mixedrec.report import words
from mixedrec.report.content import Block, Paragraph
from mixedrec.report.study import Study
from mixedrec.report.words import count, numbers

_MOST_LISTED = 30


def finding(study: Study) -> list[Paragraph]:
    if study.screening is None or not len(flagged := study.flagged):
        return []
    noun, reasons = study.noun(study.rater), study.screening["reason"].value_counts()
    kinds = words.listed(f"{reasons[key]:,} for {text}" for key, text in REASONS.items() if key in reasons)
    text = f"That is {kinds}. "
    if (whole := study.reliability) is not None and (rest := study.reliability_of_unflagged) is not None:
        before, after = (_iccs(found).iloc[0] for found in (whole, rest))
        text += f"One {noun}'s reliability is {before:.2f} with them and {after:.2f} without. "
    elif study.flags_are_negligible:
        n = study.screening["n"][flagged].sum()
        text += f"They gave only {n:,} of the ratings, so reliability was not estimated again without them. "
    text += "All are kept in this report's estimates."
    return [Paragraph(text, f"Screening flags {len(flagged):,} of {len(study.screening):,} {noun}s.")]


def blocks(study: Study) -> list[Block]:
    if (table := study.screening) is None:
        reason = study.refused.get("screening")
        return [] if reason is None else [Paragraph(f"It was not run. {reason}", "Screening.")]
    noun, flagged = study.noun(study.rater), table[table["flagged"]]
    text = f"Each {noun} was checked for scores that are random, reversed or all alike. "
    if flagged.empty:
        text += "Nobody is flagged. Finding nearly all faults takes some 30 ratings each, and fair agreement."
        return [Paragraph(text, "Screening.")]
    text += (
        "A flag is a reason to look, and no proof of carelessness: where ratings are a matter of taste, some "
        f"honest {noun}s disagree with the rest. Flagged {noun}s are not ranked by their level."
    )
    shown = flagged.sort_values("n", ascending=False, kind="stable").head(_MOST_LISTED)
    columns = {
        "ID": level_names(shown.index),
        "Reason": shown["reason"],
        "n": map(count, shown["n"]),
        "Agreement": numbers(shown["agreement"], 3, 1),
    }
    which = "The" if len(shown) == len(flagged) else f"The {len(shown)} most active of the {len(flagged):,}"
    usual = table["agreement"][~table["flagged"]].median()
    caption = f"{which} flagged {noun}s. Agreement is the correlation with the others' consensus"
    caption += "." if pd.isna(usual) else f"; the median of the rest is {usual:.2f}."
    return [Paragraph(text, "Screening."), TextTable.of(caption, columns, 2), *_with_and_without(study)]


def _iccs(found: ratings.Reliability) -> pd.Series:
    return found.table["icc"][found.table["kind"] == found.kind]


def _with_and_without(study: Study) -> list[Block]:
    if (whole := study.reliability) is None or (rest := study.reliability_of_unflagged) is None:
        return []
    columns = {"Measure": [*_iccs(whole).index, "Krippendorff's alpha (interval)"]}
    for name, found in (("With all", whole), ("Without the flagged", rest)):
        columns[name] = numbers([*_iccs(found), found.alpha["alpha"]["interval"]], 3, 1)
    return [TextTable.of("Reliability with and without those who are flagged.", columns)]
