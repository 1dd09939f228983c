"""A self-contained HTML page about a rescored list. All text in it is escaped."""

import io
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from ebm_lm.errors import require
from ebm_lm.nbest.alignment import Metric
from ebm_lm.nbest.results import Rescored
from ebm_lm.nbest.weights import COLUMNS, Weights, features

MOST_UTTERANCES = 1000  # shown under each heading

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Rescoring report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums;
  display: block; overflow-x: auto }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
svg { max-width: 100%; height: auto }
summary { font-size: 1.15rem; font-weight: 600; margin-top: 1rem; cursor: pointer }
h3 { font-size: .95rem; margin: 1.1rem 0 .2rem }
h3 small, .labels { color: #666; font-weight: 400 }
.words { display: flex; flex-wrap: wrap; gap: .6rem 0; font: 13px/1.5 ui-monospace, monospace }
.words span { display: block; padding: 0 .3em; min-height: 1.5em }
.words span:first-child { border-bottom: 1px solid #ddd }
.wrong { background: #fbd9d3; text-decoration: underline }
.mended { background: #d3efd6; font-weight: 700 }
</style>
<h1>Rescoring report</h1>
"""


def html_report(result: Rescored) -> str:
    require(result.systems, "a report needs references. Name them with --ref.")
    remarks = "".join(f"<li>{escape(remark)}</li>" for remark in result.remarks())
    return "\n".join(
        [
            _HEAD,
            *(_table(*table) for table in result.tables()),
            f"<ul>{remarks}</ul>",
            f"<h2>{result.metric.name} against LM weight</h2>",
            "<p>On this list, by the highest total, with the word bonus and the penalty scaled in "
            "step. A dot marks the weights above. The curves play no part in tuning.</p>",
            _plot(result),
            f"<h2>Utterances that {escape(result.systems[-1].name)} changed</h2>",
            '<p>Errors are <span class="wrong">underlined in red</span>, and mended ones '
            '<span class="mended">bold in green</span>. A dash is a missing word.</p>',
            *_changes(result),
            "</html>\n",
        ]
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _plot(result: Rescored) -> str:
    nbest, figure = result.nbest, Figure(figsize=(9.5, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel="LM weight", ylabel=f"{result.metric.name} (%)")
    lines = [axes.axhline(result.systems[0].wer, color="grey", linestyle="--")]
    groups = [[lm] for lm in result.lms] + [result.lms]
    for system, lms in zip(result.systems[2:], groups, strict=False):
        weights, step = system.weights, 20
        if not (weights and any(weights.lm)):
            weights, step = Weights.default(nbest, len(lms), replace_old_lm=False), 0
        columns, new = features(nbest, lms), -len(COLUMNS)
        held = nbest.scores + columns[:, new:] @ weights.vector[new:]
        varied = columns[:, :new] @ weights.vector[:new]
        factors = np.arange(51) / 20
        errors = [result.errors[nbest.best(held + factor * varied)].sum() for factor in factors]
        rates = 100 * np.array(errors) / result.words
        lines += axes.plot(factors * sum(weights.lm), rates, marker="o", markevery=[step])
    names = [system.name for system in result.systems if system is not result.systems[1]]
    for text in figure.legend(lines, names, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    picture = io.StringIO()
    figure.savefig(
        picture, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return "<svg" + picture.getvalue().partition("<svg")[2]


def _changes(result: Rescored) -> list[str]:
    nbest, errors = result.nbest, result.errors
    before, after = nbest.offsets[:-1], result.choices
    gains = errors[before] - errors[after]
    changed = np.array(
        [nbest.texts[i] != nbest.texts[j] for i, j in zip(before, after, strict=True)]
    )
    parts = []
    for title, sign in (("Better", 1), ("Worse", -1), ("As many errors", 0)):
        found = np.flatnonzero(changed & (np.sign(gains) == sign))
        shown = found[np.argsort(-np.abs(gains[found]), stable=True)][:MOST_UTTERANCES]
        cut = f", the first {len(shown):,} shown" if len(shown) < len(found) else ""
        parts.append(f"<details{' open' * sign}><summary>{title}: {len(found):,}{cut}</summary>")
        for u in shown:
            counts = f"errors: {errors[before[u]]} to {errors[after[u]]}"
            parts.append(f"<h3>{escape(nbest.ids[u])} <small>{counts}</small></h3>")
            texts = nbest.texts[before[u]], nbest.texts[after[u]]
            parts.append(_aligned((nbest.references or [])[u], *texts, result.metric))
        parts.append("</details>")
    return parts


def _aligned(reference: str, before: str, after: str, metric: Metric) -> str:
    """Three rows in columns that wrap together."""
    (old, old_extra), (new, new_extra) = (metric.align(reference, text) for text in (before, after))
    columns = []
    for place, word in enumerate([*metric.split(reference), ""]):
        if old_extra[place] or new_extra[place]:
            columns.append(("", " ".join(old_extra[place]), " ".join(new_extra[place])))
        if word:
            columns.append((word, old[place], new[place]))

    def cell(word: str, wrong: bool, mended: bool = False) -> str:
        style = ' class="wrong"' if wrong else ' class="mended"' if mended else ""
        return f"<span{style}>{escape(word) or '&ndash;'}</span>"

    cells = "".join(
        f"<div>{cell(ref, False)}{cell(was, was != ref)}{cell(now, now != ref, was != ref)}</div>"
        for ref, was, now in columns
    )
    labels = "".join(cell(label, False) for label in ("reference", "first pass", "rescored"))
    return f'<div class="words"><div class="labels">{labels}</div>{cells}</div>'
