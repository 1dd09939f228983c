"""What each idea in the default and best TDRFs is worth on PTB, and what it costs."""

import json

from benchmarks import common
from benchmarks.poster import ROWS as POSTER

_, _POSTER_NAME, _POSTER = POSTER["TDRF w+c+ws+cs+cpw, 200"]
_UNCALIBRATED = {**_POSTER, "warm_start": {"calibration_steps": 0}}

# A row's label, then its name in the models' folder and its settings.
ROWS = {
    "the poster's features, SA alone (tdrf-paper)": ("tdrf-paper", {"config": "tdrf-paper"}),
    "warm start, one l2 for all": (
        "tdrf-flat",
        {**_UNCALIBRATED, "l2": {"weight": 1.68, "skip_factor": 1, "class_factor": 1}},
    ),
    "l2 by template": ("tdrf-uncalibrated", _UNCALIBRATED),
    "calibration by template and count": (_POSTER_NAME, _POSTER),
    "three clusterings, mixed templates": ("tdrf-untied", {"classes": {"rare": 0}}),
    "rare words clustered by their endings (default)": ("tdrf", {}),
    "12 more templates, six epochs": (
        "tdrf-unembedded",
        {"config": "tdrf-best", "embeddings": {"rank": 0}},
    ),
    "embeddings of rank 64 (tdrf-best)": ("tdrf-best", {"config": "tdrf-best"}),
}


def main():
    options = common.parse(common.make_parser(__doc__))
    rows = []
    for label, (name, settings) in ROWS.items():
        model = common.trained(options, "ptb", "tdrf", name, **settings)
        report = json.loads((options.models / f"ptb-{name}" / "report.json").read_text())
        test = model.perplexity(options.data / "ptb" / "test.txt.gz")
        figures = f"{report['valid_perplexity']:.1f}", f"{test.perplexity:.1f}"
        interval = "{:.1f} to {:.1f}".format(*test.interval)
        cost = f"{report['features'] / 1e6:.1f}M", f"{report['cpu_seconds']:.0f}"
        rows.append([label, *figures, interval, *cost])
    common.print_table(
        ["each row adds", "valid", "test", "95% interval", "features", "CPU s"], rows
    )


if __name__ == "__main__":
    main()
