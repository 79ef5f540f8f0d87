"""The command ``fit``."""

from argparse import Namespace
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

import calibre

from ..._data.checks import check_rows
from ..._data.source import opened
from ...backends._api import HOST
from ...calibrators._registry import BY_METHOD, load_class
from ..messages import note_once
from ..read.dataset import Dataset, read_dataset
from ..read.reader import complete
from ..read.table import Batch
from ..write.destination import check_outputs, format_named, in_words, results_stream, writing
from .methods import check_segmented, chosen, comparison, fold_options, pooled, settings
from .model import Inputs, write_model


class _OutOfFold:
    """Writes the file's rows again, each with its held-out value."""

    def __init__(self, data: Dataset) -> None:
        from ..write.rows import Addition

        self._data = data
        self._n_written = 0
        self._addition = Addition(data.reader, self._next_values)

    def _next_values(self, batch: Batch) -> np.ndarray:
        start = self._n_written
        self._n_written += len(batch.places)
        if self._n_written > len(self._values):
            raise self._changed()
        return self._values[start : self._n_written]

    def _changed(self) -> ValueError:
        return ValueError(f"{self._data.reader.table.title} changed while it was being read.")

    def write(self, held: np.ndarray, file: BinaryIO) -> None:
        from ..write.rows import write_rows

        if untested := np.count_nonzero(~complete(held)):
            note_once(f"The earliest {untested:,} rows are only trained on, and get no value.")
        kept = self._data.kept
        self._values = HOST.scatter(np.flatnonzero(kept), held, kept.size)
        write_rows(self._addition, self._data.reader.arguments.out_of_fold, file)
        if self._n_written != kept.size:
            raise self._changed()
        file.flush()


def _without_splitters(model: Any, n_folds: int) -> Any:
    """Put the number of folds in place of a splitter, which a saved file cannot hold."""
    model.set_params(**{name: n_folds for name in model.get_params() if name.endswith("cv")})
    for part in (*getattr(model, "calibrators_", ()), getattr(model, "calibrator_", None)):
        if hasattr(part, "get_params"):
            _without_splitters(part, n_folds)
    return model


def _fitted_directly(arguments: Namespace, data: Dataset, scores: Any) -> Any:
    """Fit without importing scikit-learn, which takes longer than the fit; or return ``None``."""
    entry = BY_METHOD.get(arguments.method)
    needs_estimator = data.rows.n_classes or arguments.out_of_fold or settings(arguments)
    if entry is None or entry.without_sklearn is None or needs_estimator or data.reader.are_logs:
        return None
    with opened(scores) as source:
        on_host = isinstance(scores, np.ndarray)
        rows = data.rows if on_host else check_rows(source, scores, data.labels, data.weights)
        return load_class(entry.without_sklearn)()._fit_rows(rows)


def fit(arguments: Namespace, stack: ExitStack) -> None:
    check_outputs(arguments, [arguments.output], rows=arguments.out_of_fold)
    if arguments.out_of_fold:
        format_named(arguments.out_of_fold, arguments.format)
    elif arguments.format:
        raise ValueError("--format goes with --out-of-fold; a model is always JSON.")
    data = read_dataset(arguments, stack)
    results = results_stream(arguments.output, arguments.out_of_fold)
    out_of_fold = _OutOfFold(data) if arguments.out_of_fold else None
    scores = calibre.to_device(data.scores, arguments.device)
    name = arguments.method
    options = fold_options(data)

    with data.sums.explained():
        if data.segments or arguments.multi_label:
            check_segmented(data)
            by = {"segments": data.segments} if data.segments else {}
            model = pooled(data, options)
            model.fit(scores, data.labels, data.weights, options["groups"], **by)
            name = f"{'spline' if name == 'auto' else name} by {'segment' if by else 'label'}"
        elif name == "auto":
            compared = comparison(data, scores)
            name = compared.best_name
            model = compared.best_calibrator
            print(compared, file=results)
        elif (model := _fitted_directly(arguments, data, scores)) is None:
            model = chosen(data, options).fit(scores, data.labels, data.weights, options["groups"])

    # Neither file takes its place until both are written.
    with ExitStack() as drafts:
        if out_of_fold:
            held = calibre.cross_val_calibrate(
                model, scores, data.labels, uncovered="nan", segments=data.segments, **options
            )
            file = drafts.enter_context(writing(arguments.out_of_fold))
            out_of_fold.write(calibre.to_device(held, "cpu"), file)
        if data.times is not None and hasattr(model, "get_params"):
            model = _without_splitters(model, arguments.cv)
        if not data.reader.is_matrix:
            model.feature_names_in_ = np.array(data.reader.score_names, object)
        inputs = Inputs(data.classes, "percent" if arguments.percent else "unit", data.kind)
        write_model(model, inputs, arguments.output)
    place = in_words(arguments.output)
    print(f"Fitted {name} on {len(data.labels):,} rows, and saved it to {place}.", file=results)
