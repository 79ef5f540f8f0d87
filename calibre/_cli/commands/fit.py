"""The commands ``fit`` and ``compare``, and the calibrators that their flags ask for."""

import math
import sys
import warnings
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

import calibre

from ...exceptions import TooFewRowsError
from .. import output
from ..arguments import METHODS, refuse_flags
from ..messages import note
from ..read.dataset import Dataset
from ..read.scores import has_score
from ..read.table import Batch
from ..saved import save
from ..write import added_names, write_rows
from .report import page
from .summaries import read_data

_INCREASING = {"increasing": True, "rising": True, "decreasing": False, "falling": False}
_MOST_CLASSES = {"temperature": math.inf, "vector": 1000, "matrix": 100, "ensemble": 1000}
_MOST_CLASSES |= dict.fromkeys(["platt_by_class", "isotonic_by_class", "venn_abers_by_class"], 100)
"""What ``compare_calibrators`` tries on a matrix, and up to how many classes."""


class _ForwardFolds(TimeSeriesSplit):
    """A splitter for groups that are numbered in time order. It never parts a group."""

    def split(self, X: Any, y: Any, groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        times = np.unique(groups)
        if times.size < 3:
            raise TooFewRowsError(f"--time needs three different times, found {times.size}.")
        for _, held in TimeSeriesSplit(min(self.n_splits, times.size - 1)).split(times):
            first, last = times[held[[0, -1]]]
            is_held_out = (groups >= first) & (groups <= last)
            yield np.flatnonzero(groups < first), np.flatnonzero(is_held_out)


def _fold_options(data: Dataset) -> dict[str, Any]:
    groups = data.groups if data.times is None else data.times
    if data.times is not None and data.groups is not None:  # number the groups by their first time
        start = np.full(data.groups.max() + 1, data.times.max())
        np.minimum.at(start, data.groups, data.times)
        groups = np.argsort(np.argsort(start, kind="stable"))[data.groups]
    return {
        "sample_weight": data.weights,
        "groups": groups,
        "segments": data.segments,
        "cv": data.arguments.cv if data.times is None else _ForwardFolds(data.arguments.cv),
        "random_state": data.arguments.seed,
        "progress": sys.stderr.isatty(),
    }


def _read(arguments: Namespace) -> tuple[Dataset, dict[str, Any], Any]:
    """Return the data, the options for folds, and the library's ``increasing``."""
    data = read_data(arguments)
    increasing = _INCREASING.get(arguments.direction, arguments.direction)
    if data.n_classes and increasing not in (None, True) and not arguments.multi_label:
        raise ValueError(f"--direction goes with one score column, found {data.n_classes}.")
    if data.n_classes and data.has_segments:
        raise ValueError(
            f"A fit with --by needs one score column, found {data.n_classes}. Leave out --by, or "
            "pass one class's score with --positive LABEL --one-vs-rest."
        )
    return data, _fold_options(data), increasing


def _settings(
    arguments: Namespace, names: Collection[str] = ("smoothing", "max_log_temperature")
) -> dict[str, Any]:
    """Return the parameters that have a flag of the same name, where that was given."""
    given = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in given.items() if value is not None}


def _apply_settings(models: Collection[Any], arguments: Namespace, described: str) -> None:
    """Give each setting to the calibrators that take it, or to those inside them."""
    for name, value in _settings(arguments).items():
        takers = [(m, key) for m in models for key in m.get_params() if key.split("__")[-1] == name]
        if not takers:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {described}.")
        for model, key in takers:
            model.set_params(**{key: value})


def _calibrator(method: str, kind: Any, n_classes: int, options: dict[str, Any]) -> Any:
    model = getattr(calibre, METHODS[method])()
    tags = model.calibrator_tags()
    offered = {"cv": options["cv"], "random_state": options["random_state"]}
    if tags.score_kind or kind == "log_probability":  # the others take any real scores
        offered["input"] = kind
    model.set_params(**{name: offered[name] for name in offered.keys() & model.get_params()})
    if n_classes and tags.matrix is False:
        kind = kind if kind in ("logit", "log_probability") else "columns"
        return calibre.OneVsRestCalibrator(model, input=kind)
    return model


def _candidates(data: Dataset, options: dict[str, Any]) -> dict[str, Any]:
    """Return the default calibrators of ``compare_calibrators``, so that flags can adjust them."""
    kind: Any = data.inputs.kind
    names = [name for name, most in _MOST_CLASSES.items() if data.n_classes <= most]
    if not data.n_classes:
        others = "temperature", "vector", "matrix", "beta" if kind == "logit" else None
        names = [name for name in METHODS if name not in others]
    methods = {name: name.removesuffix("_by_class") for name in names}
    models = {name: _calibrator(m, kind, data.n_classes, options) for name, m in methods.items()}
    if data.n_classes:
        models["temperature"].set_params(smoothing="auto")
    else:
        models["nearly_isotonic"].set_params(max_cv_samples=200_000)
    if data.has_segments:
        kind = kind if kind == "log_probability" else None
        models["segmented"] = calibre.SegmentedCalibrator(input=kind)
    _apply_settings(models.values(), data.arguments, "any calibrator of these scores")
    return models


def _comparison(data: Dataset, options: dict[str, Any], increasing: Any) -> Any:
    return calibre.compare_calibrators(
        data.on_device(),
        data.labels,
        calibrators=_candidates(data, options) if _settings(data.arguments) else None,
        input=data.arguments.input or "auto",
        increasing=increasing,
        **options,
    )


def compare(arguments: Namespace) -> None:
    comparison = _comparison(*_read(arguments))
    output.print_result(arguments, [comparison], comparison.to_dict())


def _unfitted(data: Dataset, options: dict[str, Any], increasing: Any) -> tuple[str, Any]:
    """Return the calibrator of ``--method``, and its name. It is shared by segments or labels."""
    arguments = data.arguments
    method = "spline" if arguments.method == "auto" else arguments.method
    n_classes = 0 if arguments.multi_label else data.n_classes
    model = _calibrator(method, data.inputs.kind, n_classes, options)
    if model.calibrator_tags().matrix and not n_classes:
        raise ValueError(
            f"--method {method} needs a score column for each class. With --by or --multi-label, "
            "or for one column, try spline or platt."
        )
    if method == "beta" and data.inputs.kind == "logit":
        raise ValueError("--method beta needs probabilities, but the scores were taken for logits.")
    _apply_settings([model], arguments, f"--method {method}")
    if arguments.method == "auto" and not (arguments.input or arguments.time or arguments.seed):
        model = None  # the wrapper's own default
    if data.has_segments:
        return f"{method} by segment", calibre.SegmentedCalibrator(model, increasing=increasing)
    if arguments.multi_label:
        given = {"ignore_index": data.ignore_index, "increasing": increasing}
        return f"{method} by label", calibre.MultiLabelCalibrator(model, **given)
    if increasing is not None and "increasing" in model.get_params():
        model.set_params(increasing=increasing)
    return method, model


def _write_out_of_fold(data: Dataset, held: np.ndarray, file: BinaryIO) -> None:
    """Write the file's rows again, each with its held-out value."""
    reader = data.reader
    assert reader is not None
    values = np.full((data.kept.size, *held.shape[1:]), np.nan)
    values[data.kept] = held
    changed = ValueError(f"{reader.table.title} changed while it was being read.")
    end = 0

    def next_values(batch: Batch) -> np.ndarray:
        nonlocal end
        end += batch.n_rows
        if end > len(values):
            raise changed
        return values[end - batch.n_rows : end]

    write_rows(reader, reader.scores, next_values, data.arguments.out_of_fold, file)
    if end < len(values):
        raise changed
    file.flush()


def _page(data: Dataset, held: np.ndarray, model: Any) -> bytes:
    """Return the page of the held-out values, beside the scores if those are known as forecasts."""
    tested = has_score(held)
    rows = data.take(tested)
    about = {"calibrator": model, "grades": data.arguments.grades}
    if data.inputs.kind == "logit" and not (data.arguments.input or data.n_classes):
        note("The page leaves out the raw scores. If they are log-odds, --input logit adds them.")
        rows = replace(rows, scores=held[tested], inputs=data.inputs._replace(kind="probability"))
        return page(rows, ", calibrated out of fold", **about)
    return page(rows, ", as given and calibrated out of fold", calibrated=held[tested], **about)


def _check_flags(arguments: Namespace) -> None:
    output.check_outputs(arguments, arguments.output, arguments.html)
    if arguments.multi_label or arguments.ties == "half":
        refuse_flags(arguments, "html", "--multi-label or --ties half")
    if arguments.grades and not arguments.html:
        raise ValueError("In fit, --grades goes with --html.")
    if arguments.y_max is not None and (arguments.y_min or 0) > arguments.y_max:
        raise ValueError(f"--y-min must not exceed --y-max, found {arguments.y_min:g}.")
    if arguments.out_of_fold:
        output.output_format(arguments.out_of_fold, arguments.format)
    elif arguments.format:
        raise ValueError("--format goes with --out-of-fold; a model is always JSON.")


def fit(arguments: Namespace) -> None:
    _check_flags(arguments)
    data, options, increasing = _read(arguments)
    bounds = _settings(arguments, ("y_min", "y_max"))
    if bounds and data.inputs.scale == "percent":
        note("--y-min and --y-max are probabilities, even under --percent: 0.03 is 3%.")
    if data.n_classes:
        refuse_flags(arguments, "y_min y_max", "several score columns")
    if not data.fits_in_memory:
        refuse_flags(arguments, "html", "a summary. Name the file of rows instead")
    outputs = arguments.output, arguments.out_of_fold, arguments.html
    if arguments.out_of_fold and data.reader:
        added_names(data.reader)  # to refuse a name that is taken before the fit, not after
    if arguments.method == "auto" and not (data.has_segments or arguments.multi_label):
        comparison = _comparison(data, options, increasing)
        caveat = "\nThese figures are without the floor and the cap." * bool(bounds)
        print(f"{comparison}{caveat}", file=output.results_stream(*outputs))
        name, model = comparison.best_name, comparison.best_calibrator
    else:
        name, model = _unfitted(data, options, increasing)
        by = {"segments": data.segments} if data.segments else {}
        groups = None if name in ("isotonic", "centered") else options["groups"]
        model.fit(data.on_device(), data.labels, data.weights, groups, **by)
    model.set_params(**bounds)  # they are a model's last step, and no part of its fit
    if increasing == "auto" and hasattr(model, "increasing_"):
        note(f"Direction: the chance {'rises' if model.increasing_ else 'falls'} with the score.")

    with ExitStack() as drafts:  # no file takes its place until all are written
        if arguments.out_of_fold or arguments.html:
            given = model, data.on_device(), data.labels
            values = calibre.cross_val_calibrate(*given, uncovered="nan", **options)
            held = np.asarray(calibre.to_device(values, "cpu"))
            if n_untested := np.count_nonzero(~has_score(held)):
                note(f"The earliest {n_untested:,} rows are only trained on, and get no value.")
        if arguments.html:
            content = _page(data, held, model)
            drafts.enter_context(output.writing(arguments.html)).write(content)
        if arguments.out_of_fold:
            file = drafts.enter_context(output.writing(arguments.out_of_fold))
            _write_out_of_fold(data, held, file)
        warnings.filterwarnings("ignore", "cv is a ")  # a splitter, which only a refit would need
        if data.score_names:
            model.feature_names_in_ = np.array(data.score_names, object)
        save(model, data.inputs._asdict(), arguments.output)
    done = f"Fitted {name} on {data.n_rows:,} rows, and saved it"
    output.print_written(done, *outputs)
