"""Held-out log loss on public forecasts: ``python -m bench.arena.real_data FOLDER``.

The folder holds the files that docs/evidence/real-data.md lists.
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import calibre

from ..speed.peer import Unavailable, peer_python

_PEER_SPLINE = """
import json, sys, warnings, calibre, numpy as np
warnings.simplefilter("ignore")
x, y, fold = map(np.array, json.load(sys.stdin))
p = np.empty(x.size)
for held in (fold == number for number in np.unique(fold)):
    p[held] = calibre.SplineCalibrator().fit(x[~held], y[~held]).transform(x[held])
print(json.dumps(p.tolist()))
"""


def datasets(folder):
    rain, flares, images, games, madness = (
        pd.read_csv(folder / f"{name}.csv")
        for name in (
            "niamey_2016",
            "solar_flares_c1",
            "imagenet_resnext101",
            "nba_games",
            "march_madness_in_game",
        )
    )
    yield "Niamey", rain.ENS, rain.obs, None
    yield "NOAA", flares.NOAA, flares.y, None
    yield "NBA", games.prob1, games.prob1_outcome, None
    yield "ImageNet", images.confidence, images.true_label == images.pred_label, None
    yield "March Madness", madness.prob1, madness.prob1_outcome, madness.game


def peer_spline(x, y, fold):
    request = json.dumps([np.asarray(column, float).tolist() for column in (x, y, fold)])
    command = [peer_python(), "-P", "-c", _PEER_SPLINE]
    return json.loads(subprocess.check_output(command, input=request, text=True))


def main(folder):
    warnings.simplefilter("ignore")
    table = {}
    for name, x, y, groups in datasets(folder):
        result = calibre.compare_calibrators(x, y, groups=groups)
        table[name] = {key: f"{loss:.4f}" for key, loss in result.scores.items()}
        try:
            theirs = peer_spline(x, y, calibre.assign_folds(x, y, groups=groups))
            table[name]["calibre 0.14's spline"] = f"{calibre.log_loss(y, theirs):.4f}"
        except Unavailable as reason:
            print(f"No comparison of splines: {reason}")
        table[name] |= {"winner": result.best_name, "beyond noise": result.gain_is_established}
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
