"""The TDRF poster's table: features, PTB test perplexity, training time and WER.

Models that are in --models already are not trained again, and an interrupted one resumes. With
--wsj, every PTB model rescores the authors' WSJ'92 list, cross-validated. Without it, some rows are
trained on LibriSpeech's text too, and rescore its three lists.
"""

import json
from pathlib import Path

from benchmarks import common
from benchmarks.wer import TUNED_ON
from ebm_lm.nbest import read_nbest
from ebm_lm.nbest.rescoring import Scored, rescore_scored
from ebm_lm.nbest.scoring import score_list
from ebm_lm.nbest.selection import Options


def _field(kind, templates, classes):
    settings = {"templates": templates, "classes": {"count": classes, "rare": 0}}
    return f"{kind.upper()} {templates}, {classes}", (
        kind,
        f"{kind}-{templates}-{classes}",
        settings,
    )


# A row's name, then its kind, its name in the models' folder and its settings.
ROWS = dict(
    [
        ("KN4", ("ngram", "ngram4", {"order": 4})),
        ("RNN", ("rnn", "rnn", {})),
        _field("wsme", "w+c+ws+cs+cpw", 200),
        _field("tdrf", "w+c", 200),
        _field("tdrf", "w+c+ws+cs", 200),
        _field("tdrf", "w+c+ws+cs+cpw", 200),
        _field("tdrf", "w+c+ws+cs+wsh+csh", 200),
        _field("tdrf", "w+c+ws+cs", 100),
        _field("tdrf", "w+c+ws+cs", 500),
    ]
)
ON_LIBRISPEECH = [*list(ROWS)[:4], "TDRF w+c+ws+cs+cpw, 200"]


def poster_model(options, corpus, row):
    kind, name, settings = ROWS[row]
    return common.trained(options, corpus, kind, name, **settings)


def word_error_rates(model, lists, tuned_on):
    scored = {name: Scored(one, [score_list(one, model, "lm")]) for name, one in lists.items()}
    for name, one in lists.items():
        result = rescore_scored(scored[name], scored.get(tuned_on.get(name)), None, Options())
        words = sum(len(text.split()) for text in one.references)
        yield f"{100 * result.errors[result.choices].sum() / words:.2f}"


def size(model):
    """Features, n-grams or parameters."""
    if model.kind in ("tdrf", "wsme"):
        return model.features.size - 1
    arrays = model.pack()[1]
    counted = [a for name, a in arrays.items() if model.kind == "rnn" or name == "log_probs"]
    return sum(array.size for array in counted if array.dtype.kind == "f")


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--wsj", type=Path, help="holds 1000best.* and transcript.txt")
    options = common.parse(parser)
    if options.wsj:
        lists = {"WSJ'92": read_nbest(options.wsj, options.wsj / "transcript.txt")}
    else:
        folder = options.data / "librispeech" / "nbest"
        lists = {name: read_nbest(folder / name, folder / name / "ref.txt.gz") for name in TUNED_ON}
    rows = []
    for row, (_, name, _) in ROWS.items():
        model = poster_model(options, "ptb", row)
        result = model.perplexity(options.data / "ptb" / "test.txt.gz")
        report = json.loads((options.models / f"ptb-{name}" / "report.json").read_text())
        interval = "{:.1f} to {:.1f}".format(*result.interval) if result.interval else result.kind
        cells = [row, f"{size(model) / 1e6:.1f}M", f"{result.perplexity:.1f}", interval]
        cells.append(f"{report['cpu_seconds']:.0f}")
        if options.wsj:
            cells += word_error_rates(model, lists, {})
        elif row in ON_LIBRISPEECH:
            cells += word_error_rates(poster_model(options, "librispeech", row), lists, TUNED_ON)
        else:
            cells += [""] * len(lists)
        rows.append(cells)
    header = ["model, classes", "features", "perplexity", "95% interval", "training, CPU s"]
    common.print_table([*header, *(f"WER {name}" for name in lists)], rows)


if __name__ == "__main__":
    main()
