"""Word error rates on the LibriSpeech 10-best lists, with each system's scoring speed.

The dev lists are cross-validated, and test_clean takes the weights of dev_clean.

Example: python -m benchmarks.wer --data DATA --systems KN5 TDRF
"""

from functools import cache

import numpy as np

from benchmarks import common, systems
from ebm_lm.nbest import NbestList, read_nbest
from ebm_lm.nbest.rescoring import Scored, rescore_scored
from ebm_lm.nbest.scoring import LmScores, score_list
from ebm_lm.nbest.selection import Options
from ebm_lm.nbest.significance import paired_bootstrap

TUNED_ON = {"dev_clean": None, "dev_other": None, "test_clean": "dev_clean"}


def scores_of(system: systems.System, nbest: NbestList) -> LmScores:
    def work() -> dict[str, np.ndarray]:
        scores = score_list(nbest, system.model, system.name)
        return {"log_prob": scores.log_prob, "words": scores.words, "unknown": scores.unknown}

    return LmScores(system.name, **system.kept(nbest.texts, work), seconds=0.0)


def seconds_a_hypothesis(system: systems.System, nbest: NbestList) -> float:
    shuffled = np.random.default_rng(0).permutation(len(nbest.ids))
    part = cache(lambda utterances: nbest.take(shuffled[:utterances]))
    return systems.seconds_for_one(
        lambda size: len(score_list(part(size), system.model, system.name).log_prob), len(shuffled)
    )


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--corpus", default="librispeech", help="or librispeech+novels")
    systems.add_option(parser)
    options = common.parse(parser)
    folder = options.data / "librispeech" / "nbest"
    lists = {name: read_nbest(folder / name, folder / name / "ref.txt.gz") for name in TUNED_ON}
    opened = systems.open_systems(options, options.corpus)

    errors: dict[str, list[np.ndarray]] = {name: [] for name in ["first pass", *options.systems]}
    errors["oracle"] = []
    for joined in options.systems:
        scored = {
            name: Scored(nbest, [scores_of(opened[one], nbest) for one in joined.split("+")])
            for name, nbest in lists.items()
        }
        for name, dev in TUNED_ON.items():
            result = rescore_scored(scored[name], scored.get(dev), None, Options())
            errors[joined].append(result.errors[result.choices])
            if joined == options.systems[0]:
                for row, system in zip(("first pass", "oracle"), result.systems, strict=False):
                    errors[row].append(result.errors[system.choices])

    words = [np.array([len(text.split()) for text in one.references]) for one in lists.values()]
    pooled = np.array([np.concatenate(parts) for parts in errors.values()])
    pairs = [(row, 1) for row in range(len(errors))]
    differences = paired_bootstrap(pooled, np.concatenate(words), pairs, seed=0)
    seconds = {name: seconds_a_hypothesis(one, lists["test_clean"]) for name, one in opened.items()}
    rows = []
    for (name, parts), difference in zip(errors.items(), differences, strict=True):
        rates = (100 * part.sum() / size.sum() for part, size in zip(parts, words, strict=True))
        spent = sum(seconds.get(one, 0) for one in name.split("+"))
        rows.append(
            [
                name,
                *(f"{rate:.2f}" for rate in rates),
                f"{sum(map(np.sum, parts)):,}",
                *([""] * 3 if name == options.systems[0] else difference.cells()),
                f"{1 / spent:,.0f}" if spent else "",
            ]
        )
    against = [f"against {options.systems[0]}", "95% interval", "p"]
    common.print_table(["system", *lists, "errors", *against, "hypotheses/s"], rows)


if __name__ == "__main__":
    main()
