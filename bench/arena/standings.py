"""Held-out losses beside the best peer's: ``python -m bench.arena FOLDER``.

``--only ensemble matrix`` picks calibrators, and each one's time for a fit is printed too. Log loss
is clipped at 2**-52, and the Brier score sums over the classes. docs/evidence/arena.md has the
method and the results. The folder holds:

- ``SET.npz`` for each data set: ``labels``; ``half``, which is 0 or 1 for each row; and the
  probabilities of each of ``MODELS``.
- ``peers.csv``, with the columns ``set``, ``model``, ``method``, ``log_loss`` and ``brier``. The
  binary methods are Platt, quadratic, beta, spline and a logistic mixture. The others are
  structured matrix and vector scaling and a temperature mixture.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import calibre

MODELS = ("bayes", "linear", "forest", "boosting", "network", "neighbours")
SET_ASIDE = ("german", "magic", "spambase", "yeast3", "letter", "page_blocks", "vowel")
"""The sets kept aside from tuning: every third set of each task by name, from the second."""
LOSSES = ["log_loss", "brier"]


def fitting(kind, **parameters):
    return lambda x, y: kind(**parameters).fit(x, y)


def winner(x, y):
    return calibre.compare_calibrators(x, y).best_calibrator


CALIBRATORS = {
    "binary": {
        "ensemble": fitting(calibre.EnsembleCalibrator),
        "platt": fitting(calibre.PlattCalibrator),
        "beta": fitting(calibre.BetaCalibrator),
        "venn_abers": fitting(calibre.VennAbersCalibrator),
        "spline": fitting(calibre.SplineCalibrator),
        "winner": winner,
    },
    "multiclass": {
        "ensemble": fitting(calibre.EnsembleCalibrator),
        "matrix": fitting(calibre.MatrixScaler),
        "vector": fitting(calibre.VectorScaler),
        "temperature": fitting(calibre.TemperatureScaler, smoothing="auto"),
        "winner": winner,
    },
}


def losses(p, labels):
    """Return the clipped log loss, and the Brier score summed over the classes."""
    p = np.column_stack([1 - p, p]) if p.ndim == 1 else p
    outcomes = np.eye(p.shape[1], dtype=bool)[labels]
    return -np.log(p[outcomes].clip(2.0**-52, 1)).mean(), ((p - outcomes) ** 2).sum(axis=1).mean()


def held_out(fit, scores, labels, half):
    """Fit on each half and forecast the other; return the forecasts, and the seconds for a fit."""
    p, seconds = np.empty(scores.shape), 0.0
    for train in (half == 1, half != 1):
        start = time.perf_counter()
        model = fit(scores[train], labels[train])
        seconds += time.perf_counter() - start
        p[~train] = model.transform(scores[~train])
    return p, seconds / 2


def run(folder, names=None):
    """Return a row for each case and calibrator."""
    records = []
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as file:
            arrays = dict(file)
        labels = arrays["labels"].astype(np.int64)
        for model in (model for model in MODELS if model in arrays):
            scores = arrays[model]
            task = "binary" if scores.ndim == 1 else "multiclass"
            raw = losses(scores.astype(np.float64), labels)[0]
            for name, fit in CALIBRATORS[task].items():
                if names is None or name in names:
                    p, seconds = held_out(fit, scores, labels, arrays["half"])
                    records.append((task, name, path.stem, model, *losses(p, labels), raw, seconds))
    columns = ["task", "calibrator", "set", "model", *LOSSES, "raw", "seconds"]
    return pd.DataFrame(records, columns=columns)


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def figures(ours, peers):
    """Return one calibrator's figures, from its rows of :func:`run` and the rows of peers.csv."""
    ours = ours.set_index(["set", "model"])
    table = peers.pivot(index=["set", "model"], columns="method").loc[ours.index].dropna(axis=1)
    found = {}
    for loss in LOSSES:
        ratios = ours[loss] / table[loss].min(axis=1)
        found[f"arena ratio, {loss}"] = geometric_mean(ratios)
        found |= {f"  {loss}, {k}": geometric_mean(r) for k, r in ratios.groupby("model")}
    beside_each = table["log_loss"].rdiv(ours["log_loss"], axis=0)
    for model, ratios in beside_each.groupby("model"):
        found[f"over the best single peer, {model}"] = geometric_mean(ratios).max()
    found |= {f"share won against {k}": share for k, share in (beside_each < 1).mean().items()}
    found["worst over the raw scores"] = (ours["log_loss"] / ours["raw"]).max()
    found["seconds a fit"] = ours["seconds"].mean()
    return found


def report(results, peers):
    """Yield a title and a table for each task: on all sets, the tuning sets, and the others."""
    for task, rows in results.groupby("task"):
        aside = rows["set"].isin(SET_ASIDE)
        parts = {"all sets": rows, "tuning sets": rows[~aside], "sets kept aside": rows[aside]}
        for part, chosen in parts.items():
            if len(chosen):
                by_name = chosen.groupby("calibrator", sort=False)
                table = pd.DataFrame({name: figures(ours, peers) for name, ours in by_name})
                yield f"{task}, {part}: {len(chosen) // table.shape[1]} cases", table


def main(arguments=None):
    names = list(dict.fromkeys(name for by_name in CALIBRATORS.values() for name in by_name))
    parser = argparse.ArgumentParser(prog="python -m bench.arena", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, help="the calibrators to run")
    options = parser.parse_args(arguments)
    if not (options.folder / "peers.csv").is_file() or not any(options.folder.glob("*.npz")):
        parser.error(
            f"the folder must hold peers.csv and .npz files, but {options.folder} does not"
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", calibre.CalibrationWarning)
        results = run(options.folder, options.only)
    for title, table in report(results, pd.read_csv(options.folder / "peers.csv")):
        print(f"{title}\n{table.to_string(float_format='{:.4f}'.format)}\n")
