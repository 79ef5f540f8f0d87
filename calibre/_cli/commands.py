"""The commands that read a file: thin layers over the library."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import calibre

from .._data.checks import check_rows
from .._data.kind import check_row_sums, is_probability_range
from .._data.source import ON_HOST, opened
from .._utils.files import replacing
from .._utils.messages import warn
from ..backends._api import HOST
from ..calibrators._registry import BY_METHOD, load_class
from ..persistence._file import write_entry
from ..persistence._format import encode
from . import say
from .dataset import Dataset, Reader, complete, read_dataset, tell_dropped
from .table import Batch

_MOST_ROWS_WITH_BANDS = 200_000


def _check_outputs(
    arguments: Namespace, paths: Sequence[Path | None], keep: Sequence[Path]
) -> None:
    """Refuse, before any work, to write where something would be lost."""
    given = [path for path in paths if path is not None]
    if len({path.resolve() for path in given}) < len(given):
        raise ValueError(f"{given[0]} is named for two outputs.")
    for path in given:
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.exists() and not arguments.force:
            raise ValueError(f"{path} exists. Pass --force to replace it.")
    if given and any(given[0].resolve() == path.resolve() for path in keep):
        raise ValueError(f"{given[0]} is an input, and cannot be replaced by this output.")


def _print(result: Any, as_json: bool) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(result.to_dict()), indent=2) if as_json else result)


def _score_kind(data: Dataset) -> str:
    low, high = HOST.extent(data.scores)
    if is_probability_range((low, high)):
        return "probability"
    if low >= 0 and high <= 100:
        say("warning", f"The scores run from {low:g} to {high:g}. If in percent, pass --percent.")
    return "logit"


def _plot(path: Path, labels: Any, scores: Any, data: Dataset, seed: int) -> None:
    from ..plots._style import pyplot

    pyplot().switch_backend("agg")
    bands, options = [], {"sample_weight": data.weights, "random_state": seed}
    if len(labels) <= _MOST_ROWS_WITH_BANDS:
        shown: dict[str, Any] = {**options, "progress": sys.stderr.isatty()}
        if data.groups is None:
            bands.append(calibre.consistency_bands(scores, **shown))
        bands.append(calibre.confidence_bands(labels, scores, groups=data.groups, **shown))
    ax = calibre.corp_reliability(labels, scores, sample_weight=data.weights).plot(bands=bands)
    with replacing(path) as file:
        ax.figure.savefig(file, format=path.suffix[1:] or "png", dpi=150)


def report(arguments: Namespace) -> None:
    _check_outputs(arguments, [arguments.plot], [arguments.file])
    data = read_dataset(arguments)
    labels, scores = data.labels, data.scores
    if not is_probability_range(extent := HOST.extent(scores)):
        raise ValueError(
            f"A report needs probabilities, but scores run from {extent[0]:g} to {extent[1]:g}. "
            "Pass --percent if they are percentages; for logits, use compare or fit."
        )
    if scores.ndim == 2:
        check_row_sums(ON_HOST, "--score", scores)
        say("note", "With several score columns, the report is on each row's most likely class.")
        labels, scores = scores.argmax(axis=1) == labels, scores.max(axis=1)
    scores = calibre.to_device(scores, arguments.device)
    found = calibre.calibration_report(
        labels,
        scores,
        sample_weight=data.weights,
        groups=data.groups,
        include_brier_interval=arguments.interval or data.groups is not None,
        random_state=arguments.seed,
        progress=sys.stderr.isatty(),
    )
    if arguments.plot:
        _plot(arguments.plot, labels, scores, data, arguments.seed)
    _print(found, arguments.json)


def _fold_options(arguments: Namespace, data: Dataset) -> dict[str, Any]:
    options = {"sample_weight": data.weights, "groups": data.groups, "cv": arguments.cv}
    if data.times is not None:
        from .forward import ForwardFolds, in_time_order

        options |= {
            "groups": in_time_order(data.times, data.groups),
            "cv": ForwardFolds(arguments.cv),
        }
    return options | {"random_state": arguments.seed, "progress": sys.stderr.isatty()}


def compare(arguments: Namespace) -> None:
    data = read_dataset(arguments)
    _score_kind(data)
    scores = calibre.to_device(data.scores, arguments.device)
    _print(
        calibre.compare_calibrators(scores, data.labels, **_fold_options(arguments, data)),
        arguments.json,
    )


def _chosen(method: str, kind: str, data: Dataset, options: dict[str, Any]) -> Any:
    from ..calibrators._core import Task
    from ..calibrators._lineup import for_method

    n_classes = data.scores.shape[1] if data.scores.ndim == 2 else 0
    model = for_method(method, Task(kind, n_classes, options["cv"], options["random_state"]))
    if model is None and BY_METHOD[method].load()._tags.matrix:
        raise ValueError(f"--method {method} needs a score column for each class.")
    if model is None:
        raise ValueError(f"--method {method} needs probabilities, but scores lie outside [0, 1].")
    return model


def _write_out_of_fold(arguments: Namespace, data: Dataset, held: np.ndarray, file: Any) -> None:
    from .output import write_rows

    if untested := np.count_nonzero(~complete(held)):
        say("note", f"The earliest {untested:,} rows are only trained on, and get no value.")
    values, start = HOST.scatter(np.flatnonzero(data.kept), held, data.kept.size), 0

    def next_values(batch: Batch, _: Any) -> np.ndarray:
        nonlocal start
        start += len(batch.places)
        return values[start - len(batch.places) : start]

    write_rows(data.reader, next_values, arguments.out_of_fold, file)
    if start != len(values):
        raise ValueError(f"{arguments.file} changed while it was being read.")


def _without_splitters(model: Any, n_folds: int) -> Any:
    """Put the number of folds in place of a splitter, which a saved file cannot hold."""
    for part in (model, *getattr(model, "calibrators_", ())):
        part.set_params(**{name: n_folds for name in part.get_params() if name.endswith("cv")})
    return model


def _fit_and_save(arguments: Namespace, data: Dataset, scores: Any, kind: str) -> str:
    """Return the name of the method that was saved."""
    options = _fold_options(arguments, data)
    if arguments.method == "auto":
        comparison = calibre.compare_calibrators(scores, data.labels, **options)
        name, model = comparison.best_name, comparison.best_calibrator
        print(comparison)
    else:
        name, model = arguments.method, _chosen(arguments.method, kind, data, options)
        model.fit(scores, data.labels, data.weights, options["groups"])
    # Neither file takes its place until both are written.
    with ExitStack() as stack:
        if arguments.out_of_fold:
            held = calibre.cross_val_calibrate(
                model, scores, data.labels, uncovered="nan", **options
            )
            file = stack.enter_context(replacing(arguments.out_of_fold))
            _write_out_of_fold(arguments, data, calibre.to_device(held, "cpu"), file)
            file.flush()
        plain = model if data.times is None else _without_splitters(model, arguments.cv)
        calibre.save(plain, arguments.output)
    return name


def fit(arguments: Namespace) -> None:
    _check_outputs(arguments, [arguments.output, arguments.out_of_fold], [arguments.file])
    data = read_dataset(arguments)
    if arguments.out_of_fold:
        from .output import added_names

        added_names(data.reader)
    kind = _score_kind(data)
    scores = calibre.to_device(data.scores, arguments.device)
    name = arguments.method
    quick = BY_METHOD[name].without_sklearn if name in BY_METHOD else None
    if quick and data.scores.ndim == 1 and not arguments.out_of_fold:
        with opened(scores) as source:
            model = load_class(quick)()._fit_rows(
                check_rows(source, scores, data.labels, data.weights)
            )
        write_entry(encode(model), arguments.output)
    else:
        name = _fit_and_save(arguments, data, scores, kind)
    print(f"Fitted {name} on {len(data.labels):,} rows, and saved it to {arguments.output}.")


def apply(arguments: Namespace) -> None:
    from .output import write_rows

    _check_outputs(arguments, [arguments.output], [arguments.model])
    model, reader = calibre.load(arguments.model), Reader(arguments)
    if model.n_features_in_ != len(reader.scores):
        raise ValueError(
            f"{arguments.model} takes {model.n_features_in_} score column(s), but --score names "
            f"{len(reader.scores)}."
        )
    n_rows = n_kept = 0
    knots = getattr(model, "calibration_curve_", None)
    expects_probabilities = knots is not None and is_probability_range((knots.x[0], knots.x[-1]))

    def calibrated(batch: Batch, cells: Sequence[Any]) -> np.ndarray:
        nonlocal n_rows, n_kept
        scores = reader.score_values(batch, cells)
        kept = np.flatnonzero(complete(scores))
        n_rows, n_kept = n_rows + len(scores), n_kept + kept.size
        if expects_probabilities and (np.abs(scores[kept] - 0.5) > 1).any():
            warn(
                "The model was fitted on [0, 1], but scores lie far outside. Is --percent missing?"
            )
        values = model.transform(calibre.to_device(scores[kept], arguments.device))
        return HOST.scatter(kept, calibre.to_device(values, "cpu"), len(scores))

    with replacing(arguments.output) as file:
        write_rows(reader, calibrated, arguments.output, file)
    tell_dropped(n_kept, n_rows)
    print(f"Wrote {n_rows:,} rows to {arguments.output}.")
