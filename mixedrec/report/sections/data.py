"""What was fitted."""

from __future__ import annotations

from functools import partial

from mixedrec import plots
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.report.content import Block, Chart, Figure, Paragraph, Section
from mixedrec.report.study import Study
from mixedrec.report.words import count, counted, number, numbers, percent


def section(study: Study, source: str | None) -> Section:
    found, row = study.description, study.row
    counts = found.counts
    sizes = words.listed(counted(int(n), study.noun(name)) for name, n in counts["levels"].items())
    text = f"There are {counted(found.n_rows, row)} on {sizes}. {_responses(study)} "
    if found.n_dropped:
        text += f"Missing values cost {counted(found.n_dropped, 'row')}, which are not counted here."
    else:
        text += "No row was dropped for a missing value."
    if study.weighted:
        text += " The fits use the weights and leave out rows of weight zero; this section is unweighted."
    blocks: list[Block] = [Paragraph(str(source))] if source else []
    blocks.append(Paragraph(text))
    if study.nested:
        outer, inner = (study.noun(name) for name in counts["levels"][study.main].sort_values().index)
        blocks.append(Paragraph(f"The design is nested: each {inner} belongs to one {outer}."))
    elif study.crossed:
        blocks.append(Paragraph(_pairs(study)))
    columns = {
        "Factor": counts.index,
        "Levels": map(count, counts["levels"]),
        "Fewest": map(count, counts["min"]),
        "Median": (f"{median:,.10g}" for median in counts["median"]),
        "Mean": (f"{mean:,.1f}" for mean in counts["mean"]),
        "Most": map(count, counts["max"]),
        "With only one": map(percent, counts["single"] / counts["levels"]),
    }
    blocks.append(TextTable.of(f"{row.capitalize()}s per level.", columns))
    if (counts["min"] < counts["max"]).any():
        chart = Chart("counts", f"The number of {row}s per level", partial(plots.counts, study.fit))
        blocks.append(Figure(f"The share of levels with at least a given number of {row}s.", [chart]))
    return Section("The data", blocks)


def _responses(study: Study) -> str:
    response, coding, rows = study.description.response, study.spec.response_coding, study.fit.design.rows
    if rows.trials is not None:
        total = rows.trials.sum()
        return (
            f"They hold {total:,.0f} trials, of which {percent(rows.y @ rows.trials / total)} are successes."
        )
    if coding.kind == "binomial":
        return f"In {percent(response['mean'])} of them, {study.spec.response} is {coding.event!r}."
    subject = "They"
    if coding.labels != coding.values:
        subject = f"Numbered in the order {' < '.join(map(str, coding.labels))}, they"
    return (
        f"{subject} run from {response['min']:g} to {response['max']:g}, with mean "
        f"{numbers([response['mean']], 3, response['sd'])[0]} and standard deviation "
        f"{number(response['sd'])}."
    )


def _pairs(study: Study) -> str:
    found = study.description
    user, item = map(study.noun, study.main)
    density, repeated = found.density or 0.0, found.n_repeated or 0
    text = f"Every pair of {user} and {item} occurs. "
    if density < 1:
        share = percent(density) if density < 0.995 else "over 99%"
        text = f"Of all pairs of {user} and {item}, {share} occur ({found.n_pairs:,}). "
    text += f"Repeats of a pair make up {counted(repeated, 'row')}. " if repeated else "No pair is repeated. "
    if found.n_components == 1:
        return text + f"The design is connected: a chain of shared {item}s links any two {user}s."
    return text + (
        f"The design falls into {found.n_components:,} unconnected parts, of which the largest holds "
        f"{percent(found.largest_component or 0)} of the rows. Least squares cannot compare levels in "
        "different parts, and the mixed model does so only by assuming that they come from one population."
    )
