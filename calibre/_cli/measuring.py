"""The commands that print a result: ``report`` and ``compare``."""

import json
import math
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

import calibre

from .._data.kind import check_row_sums, is_probability_range
from .._data.source import ON_HOST
from .._data.weights import kind_of
from .dataset import Dataset, read_dataset
from .messages import note_once
from .methods import comparison
from .tables.destination import writing
from .writing import check_outputs, inputs_of, results_stream

_MOST_ROWS_WITH_BANDS = 200_000


class _Forecasts(NamedTuple):
    labels: np.ndarray
    scores: Any
    weights: Any
    groups: np.ndarray | None


def _print(result: Any, as_json: bool, file: TextIO) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(result.to_dict()), indent=2) if as_json else result, file=file)


def _plot(path: Path, forecasts: _Forecasts, seed: int) -> None:
    from ..plots._style import pyplot

    pyplot().switch_backend("agg")
    labels, scores, weights, groups = forecasts
    bands = []
    if len(labels) <= _MOST_ROWS_WITH_BANDS:
        options = {"sample_weight": weights, "random_state": seed, "progress": sys.stderr.isatty()}
        # Consistency bands draw outcomes row by row, and cannot allow for groups or for sampling.
        if groups is None and kind_of(weights) != "sampling":
            bands.append(calibre.consistency_bands(scores, **options))
        bands.append(calibre.confidence_bands(labels, scores, groups=groups, **options))
    ax: Any = calibre.corp_reliability(labels, scores, sample_weight=weights).plot(bands=bands)
    with writing(path) as file:
        ax.figure.savefig(file, format=path.suffix[1:] or "png", dpi=150)


def _probabilities(arguments: Namespace, data: Dataset) -> np.ndarray:
    if arguments.input == "logit":
        from scipy.special import expit, softmax

        logits = data.scores.astype(np.float64)
        note_once(f"The report is on their {'sigmoid' if logits.ndim == 1 else 'softmax'}.")
        return expit(logits) if logits.ndim == 1 else softmax(logits, axis=1)
    low, high = data.rows.x_range
    if data.kind == "clipped" and arguments.input == "probability":
        note_once("The scores were clipped to [0, 1].")
        return data.scores.clip(0, 1)
    if not is_probability_range((low, high)):
        remedy = (
            "--input probability to clip them"
            if data.kind == "clipped"
            else "--percent if they are percentages"
        )
        raise ValueError(
            f"A report needs probabilities, but scores run from {low:g} to {high:g}. Pass "
            f"{remedy}, or --input logit if they are logits."
        )
    return data.scores


def _with_ties_split(forecasts: _Forecasts, are_counts: bool) -> _Forecasts:
    """Turn each tie into a win and a loss that share its weight."""
    labels, scores, declared, groups = forecasts
    tied = np.flatnonzero(labels == 0.5)
    weights = np.ones(len(labels)) if declared is None else np.array(declared, np.float64)
    # Counts stay whole: the odd ones go to each side in turn.
    won = np.diff(weights[tied].cumsum() // 2, prepend=0) if are_counts else weights[tied] / 2
    weights[tied] -= won
    rows = np.concatenate([np.arange(len(labels)), tied])
    weights = np.concatenate([weights, won])
    return _Forecasts(
        np.concatenate([labels == 1, np.ones(tied.size, bool)]),
        scores[rows],
        replace(declared, values=weights) if kind_of(declared) else weights,
        None if groups is None else groups[rows],
    )


def report(arguments: Namespace, stack: ExitStack) -> None:
    check_outputs(arguments, [arguments.plot], inputs_of(arguments))
    data = read_dataset(arguments, stack)
    labels, scores = data.labels, _probabilities(arguments, data)
    if scores.ndim == 2:
        with data.sums.explained():
            check_row_sums(ON_HOST, "--score", scores)
        note_once("With several score columns, the report is on each row's most likely class.")
        labels, scores = scores.argmax(axis=1) == labels, scores.max(axis=1)
    forecasts = _Forecasts(labels, scores, data.weights, data.groups)
    if has_ties := labels.dtype.kind == "f":
        counts = arguments.weight_kind != "sampling" and data.rows.count_unit is not None
        forecasts = _with_ties_split(forecasts, counts and data.weights is not None)
    forecasts = forecasts._replace(scores=calibre.to_device(forecasts.scores, arguments.device))
    found = calibre.calibration_report(
        forecasts.labels,
        forecasts.scores,
        sample_weight=forecasts.weights,
        groups=forecasts.groups,
        include_brier_interval=arguments.interval or data.groups is not None,
        random_state=arguments.seed,
        progress=sys.stderr.isatty(),
    )
    if has_ties:  # a tie is one observation, not two
        count = data.rows.observations()
        ratio = found.unique_prediction_ratio * found.n_observations / count
        found = replace(found, n_observations=count, unique_prediction_ratio=ratio)
    if arguments.plot:
        _plot(arguments.plot, forecasts, arguments.seed)
    _print(found, arguments.json, results_stream(arguments.plot))


def compare(arguments: Namespace, stack: ExitStack) -> None:
    data = read_dataset(arguments, stack)
    with data.sums.explained():
        found = comparison(data, calibre.to_device(data.scores, arguments.device))
    _print(found, arguments.json, sys.stdout)
