"""The command ``apply``, which checks a file against what the model was fitted on."""

import math
import warnings
from argparse import Namespace
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np

import calibre

from ..._utils.names import order_by_name, value_in
from ..messages import KIND_IN_WORDS, listed, note, warn
from ..output import check_outputs, output_format, print_written, writing
from ..read.scores import Reader, has_score, rescaled
from ..read.segments import EMPTY
from ..read.table import Batch
from ..saved import Inputs, load_model, segment_columns
from ..write import write_rows

_UNSEEN = {int: 2**80, float: math.inf}
"""Labels that no fit has, of the type of those that it has."""
_FEWEST_TELLING_SCORES = 30
"""Fewer logits could all lie in [0, 1] by chance."""


def _column_order(reader: Reader, fitted: list[str], classes: list[str] | None) -> list[int]:
    """Return the position among the score columns of each that the model takes."""
    names = reader.score_names
    if len(names) == 1:
        if fitted and reader.table.matches(fitted[0]) not in ([], reader.scores):
            warn(f"The model was fitted on {fitted[0]!r}, which this file has, not {names[0]!r}.")
        if classes:
            note(f"The added value is the chance of {classes[1]!r}.")
        return [0]
    crossed = None
    for known in filter(None, (fitted, classes)):
        try:
            if order := order_by_name(known, names):
                note(f"Columns: {listed([names[at] for at in order])}, as {listed(known)}.")
                return order
        except ValueError as error:
            crossed = crossed or ValueError(f"--score does not match the model's columns. {error}")
    if crossed:
        raise crossed
    if expected := fitted or classes:
        warn(f"The model was fitted on {listed(expected)}; the columns were matched by position.")
    else:
        note("The model does not name its columns, so they were matched by position.")
    return list(range(len(names)))


class _ScaleCheck:
    """Compares the range of the scores with that of the fit, batch by batch."""

    def __init__(self, arguments: Namespace, model: Any, inputs: Inputs) -> None:
        self._arguments = arguments
        self._fitted_scale = inputs.scale
        self._trained = model.training_range_
        self._low = math.inf
        self._high = -math.inf
        self._n_scores = 0
        self._excess_outside = 0
        """The scores well outside the fit's range, less the others."""
        self.kind: str | None = inputs.kind or model.calibrator_tags().score_kind
        if self.kind is None and self._trained:
            self.kind = "logit" if _is_far_from_unit(*self._trained) else "probability"
        self.takes_probabilities = self.kind in ("probability", "clipped")
        self._fitted_on = f"The model was fitted on {KIND_IN_WORDS.get(self.kind or '', 'scores')}"
        if self._trained:
            self._fitted_on += " from {:.4g} to {:.4g}".format(*self._trained)
        kinds = {arguments.input, self.kind} - {None}
        if len(kinds) > 1 and kinds != {"probability", "clipped"}:
            raise ValueError(f"{self._fitted_on}, but --input says {arguments.input}. Refit it.")

    def _contrast(self) -> str:
        these = "these, after --percent," if self._arguments.percent else "these"
        return f"{self._fitted_on}, but {these} run from {self._low:.4g} to {self._high:.4g}."

    def update(self, scores: np.ndarray) -> None:
        self._low = scores.min(initial=self._low)
        self._high = scores.max(initial=self._high)
        self._n_scores += scores.size
        if self._trained:
            least, most = self._trained
            margin = (most - least) / 10
            n_outside = np.count_nonzero((scores < least - margin) | (scores > most + margin))
            self._excess_outside += 2 * int(n_outside) - scores.size
        lacks_percent = self._fitted_scale == "percent" and not self._arguments.percent
        if lacks_percent and self.takes_probabilities and self._high > 1.5:
            raise ValueError(f"{self._contrast()} The fit had --percent; pass it here too.")

    def conclude(self) -> None:
        if self._low > self._high:
            return
        least, most = self._trained or (-math.inf, math.inf)
        are_too_small = self._high <= 0.01 and most > 0.02
        if not self.takes_probabilities:
            are_in_unit = 0 <= self._low <= self._high <= 1
            are_too_small = self.kind is not None and are_in_unit and not 0 <= least <= most <= 1
        if are_too_small and self._arguments.percent:
            if self._fitted_scale == "unit":
                raise ValueError(f"{self._contrast()} The fit had no --percent; leave it out.")
            warn(f"{self._contrast()} Should --percent be left out?")
        elif self.takes_probabilities and _is_far_from_unit(self._low, self._high):
            if not self._arguments.input:
                raise ValueError(
                    f"{self._contrast()} Is --percent missing, or are they logits? If they are on "
                    "the model's scale, --input clipped says so."
                )
        elif self.kind == "logit" and are_too_small:
            if self._arguments.input:
                return
            problem = (
                f"{self._contrast()} If they are probabilities, the values would be wrong; if they "
                "are on the model's scale, --input logit says so."
            )
            if self._n_scores >= _FEWEST_TELLING_SCORES:
                raise ValueError(problem)
            warn(problem)
        elif self._excess_outside > 0:
            warn(f"{self._contrast()} Most lie well outside the fit. Are they on the same scale?")


def _is_far_from_unit(low: float, high: float) -> bool:
    return low < -0.5 or high > 1.5


def _meaning(text: str) -> Any:
    """Return what a segment's text stands for. A fraction counts to float32's precision."""
    value = value_in(text)
    return np.float32(value) if isinstance(value, Decimal) and value != int(value) else value


def _matched(texts: list[str], labels: list[Any]) -> list[Any]:
    """Return the label that has each text, or the only one that has its meaning, or ``None``."""
    by_text = {str(label): label for label in labels}
    if by_text.keys() >= set(texts):
        return list(map(by_text.get, texts))
    meanings = list(map(_meaning, by_text))
    counts = Counter(meanings)
    unique = {key: label for key, label in zip(meanings, labels, strict=False) if counts[key] == 1}
    return [by_text.get(text, unique.get(_meaning(text))) for text in texts]


class _Segments:
    """Finds each row's segments among those of a model, and counts the rows that have none."""

    def __init__(self, reader: Reader, model: Any, names: list[str]) -> None:
        self._reader = reader
        self._model = model
        self._n_unseen = 0
        self._example = ""
        # The columns go by name, and those that were renamed by position.
        given = list(map(reader.table.find, names))
        matches = (reader.table.matches(name) if name else [] for name in model.segment_names_)
        same = [next((at for at in numbers if at in given), None) for numbers in matches]
        renamed = (at for at in given if at not in same)
        self.columns = [next(renamed) if at is None else at for at in same]
        note(f"Segments, in the fit's order: {listed([*map(reader.table.name_of, self.columns)])}.")
        warnings.filterwarnings("ignore", "Few rows are in a segment")  # conclude counts them all

    def read(self, batch: Batch, kept: np.ndarray) -> dict[Any, np.ndarray]:
        """Return the model's labels for the rows ``kept``, and unmark those that lack a cell."""
        columns = {}
        unseen = np.zeros(len(kept), bool)
        for at, number in enumerate(self.columns):
            column = self._reader.table.column(batch, number)
            if self._model.bin_edges_[at] is not None:
                values = self._reader.numbers.read(column)
                is_empty = np.isnan(values)
            else:
                known = self._model.segments_[at]
                distinct, index = column.distinct()
                texts = distinct.text().to_pylist()
                labels = _matched(texts, known)
                is_new = np.array([label is None for label in labels])[index]
                is_empty = is_new & np.isin(texts, EMPTY)[index]
                filler = _UNSEEN.get(type(known[0]), "\0")
                values = np.array([filler if x is None else x for x in labels], object)[index]
                unseen |= is_new
                if (new := index[is_new & ~is_empty]).size:
                    self._example = f"{texts[new[0]][:60]!r}, where the fit had {listed(known, 3)}"
            self._reader.check(column, kept & is_empty, "a segment or an amount")
            kept &= ~is_empty
            columns[self._model.segment_names_[at] or at] = values
        self._n_unseen += int(np.count_nonzero(unseen & kept))
        return {name: values[kept] for name, values in columns.items()}

    def conclude(self, n_rows: int) -> None:
        if not self._n_unseen:
            return note("No row has a segment that the fit did not see.")
        warn(
            f"{self._n_unseen:,} of {n_rows:,} rows have a segment that the fit did not see, such "
            f"as {self._example}. They get no correction for it."
        )


def apply(arguments: Namespace) -> None:
    check_outputs(arguments, arguments.output)
    output_format(arguments.output, arguments.format)
    model, inputs = load_model(arguments.model)
    is_multi_label = isinstance(model, calibre.MultiLabelCalibrator)
    by = segment_columns(arguments, model)
    if arguments.multi_label and not is_multi_label:
        raise ValueError(f"{arguments.model} was fitted without --multi-label. Leave it out.")
    scale = _ScaleCheck(arguments, model, inputs)
    fitted = list(getattr(model, "feature_names_in_", ()))
    reader = Reader(arguments, arguments.score or fitted, by, scale.kind or arguments.input)
    if reader.lists_top_few and set(reader.score_names) <= set(inputs.classes or ()):
        reader.score_names = list(inputs.classes or ())
    if model.n_features_in_ != len(reader.score_names):
        raise ValueError(
            f"{arguments.model} takes {model.n_features_in_} score column(s), but --score names "
            f"{len(reader.score_names)}."
        )
    reader.describe(scale.kind)
    order = _column_order(reader, fitted, inputs.classes)
    segments = _Segments(reader, model, by) if by else None
    counts: Counter[str] = Counter()

    def calibrated(batch: Batch) -> np.ndarray:
        scores = reader.score_values(batch)
        values = np.full(scores.shape, np.nan)
        usable = has_score(scores)
        options = {"segments": segments.read(batch, usable)} if segments else {}
        rows = np.flatnonzero(usable)
        counts.update(all=usable.size, kept=rows.size)
        if rows.size:
            places = rows if order == sorted(order) else (rows[:, None], order)
            scores = scores[places]
            scale.update(scores)
            if scale.takes_probabilities and not is_multi_label:
                scores = rescaled(scores, lambda row: batch.locate(rows[row]))
            try:
                result = model.transform(calibre.to_device(scores, arguments.device), **options)
            except ValueError:
                scale.conclude()  # which may name the cause
                raise
            values[places] = calibre.to_device(result, "cpu")
        return values

    with writing(arguments.output) as file:
        needed = [*reader.scores, *(segments.columns if segments else ())]
        write_rows(reader, needed, calibrated, arguments.output, file)
        scale.conclude()
    if segments:
        segments.conclude(counts["kept"])
    if n_dropped := counts["all"] - counts["kept"]:
        share = f"{n_dropped:,} of {counts['all']:,}"
        note(f"Dropped {share} rows for an empty or unreadable cell. They get no value.")
    print_written(f"Wrote {counts['all']:,} rows", arguments.output)
