"""The commands that measure scores: ``report``, ``threshold`` and ``compare-models``."""

import os
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import calibre

from ..arguments import refuse_flags
from ..gates import gate, least_ratio
from ..messages import note, with_flags
from ..output import check_outputs, print_result, temporary_file, write_figure, writing
from ..read.dataset import Dataset, declared, read_dataset
from .summaries import read_data

_MOST_ROWS_WITH_BANDS = 200_000
"""Where ties count as half. A summary cannot hold those, so each refit takes all the rows."""


def _summarised(data: Dataset) -> Dataset:
    """Total a stream once, for all the measures. A summary takes the place of their labels."""
    if data.fits_in_memory:
        return data
    absent: dict[str, Any] = dict.fromkeys(["scores", "weights", "groups", "segments"])
    return replace(data, labels=data.summary(), **absent)


def _options(data: Dataset) -> dict[str, Any]:
    return {"sample_weight": data.weights, "input": data.inputs.kind}


def _tabulator(data: Dataset, **options: Any) -> Any:
    """Return ``calibration_table`` with all its arguments but the level."""
    options |= _options(data) | {"groups": data.groups}
    return cache(partial(calibre.calibration_table, data.labels, data.on_device(), **options))


def _by_grade(stream: Dataset) -> Dataset:
    """Total a stream by grade, since a cell of its other summary may lie across an edge."""
    column = calibre.numeric_segments(stream.forecasts, stream.arguments.grades)
    return _summarised(replace(stream, segments={"grade": column}))


def _top_label(data: Dataset) -> Dataset:
    """Return each row's confidence in its most likely class, and whether that class is right."""
    top = data.scores.argmax(axis=1)
    greatest = data.scores[np.arange(len(top)), top]
    confidence = greatest.astype(np.float64)
    if data.inputs.kind == "logit":
        shifted = data.scores - greatest[:, None]
        confidence = 1 / np.exp(shifted, out=shifted).sum(axis=1, dtype=np.float64)
    elif data.inputs.kind == "log_probability":
        confidence = np.exp(confidence)
    inputs = data.inputs._replace(kind="probability")
    return replace(data, labels=top == data.labels, scores=confidence.clip(0, 1), inputs=inputs)


def _with_ties_split(data: Dataset) -> tuple[Dataset, int]:
    """Turn each tie into a win and a loss that share its weight. Also count the observations."""
    tied = np.flatnonzero(data.labels == 0.5)
    weights = np.ones(data.n_rows) if data.weights is None else np.array(data.weights, np.float64)
    are_whole = data.weights is not None and not (weights % 1).any()
    are_counts = are_whole and data.weight_kind != "sampling"
    count = round(weights.sum()) if are_counts else int(np.count_nonzero(weights))
    # Counts stay whole: the odd ones go to each side in turn.
    won = np.diff(weights[tied].cumsum() // 2, prepend=0) if are_counts else weights[tied] / 2
    weights[tied] -= won
    rows = np.concatenate([np.arange(data.n_rows), tied])
    return replace(
        data.take(rows),
        labels=np.concatenate([data.labels == 1, np.ones(tied.size, bool)]),
        weights=declared(np.concatenate([weights, won]), data.weight_kind),
    ), count


def _report(data: Dataset) -> Any:
    arguments = data.arguments
    has_interval = arguments.interval or data.has_groups
    return calibre.calibration_report(
        data.labels,
        data.on_device(),
        multilabel=arguments.multi_label,
        ignore_index=data.ignore_index,
        groups=data.groups,
        segments=data.segments,
        include_brier_interval=has_interval and not arguments.multi_label,
        random_state=arguments.seed,
        progress=sys.stderr.isatty(),
        **_options(data),
    )


def _key_to(word: str, numbers: list[int], names: Any) -> str:
    """Return a line that names the columns which a report gives by number."""
    named = [f"{word} {at} is {names[at]!r}" for at in numbers if names[at] != str(at)]
    return f"\nAbove, {', '.join(named)}." if named else ""


def _gates(data: Dataset, graded: list[Any], fields: dict[str, Any]) -> list[str]:
    """Return a sentence for each gate that was asked for, and add its figures to ``fields``."""
    max_error, max_ratio = data.arguments.max_error, data.arguments.max_ratio
    if fields["least_error"] is None:
        raise ValueError(
            f"--max-{'ratio' if max_ratio else 'error'} needs at least 10 groups, with none far "
            "larger than the rest, overall and in each large segment; found too few effective "
            "groups. Give unrelated rows one each."
        )
    texts = []
    fields["passed"] = True
    if max_error is not None:
        claim = f"the calibration error{', overall or in a segment,' * data.has_segments} is"
        texts.append(gate(claim, fields["least_error"], max_error))
        fields |= {"max_error": max_error, "passed": fields["least_error"] <= max_error}
    if max_ratio:
        tables = [_tabulator(data, grades=(0, 1))]  # one grade, of all the rows
        if data.has_segments:
            tables.append(_tabulator(data, segments=data.segments, combine=False))
            if len(fields["by"]["names"]) > 1:
                tables.append(_tabulator(data, segments=data.segments, combine=True))
        least, where = least_ratio(tables + graded)
        scope = ", overall or in a segment," if data.has_segments or graded else ""
        claim = f"observed over expected{scope} is off by a factor of"
        texts.append(gate(claim, least, max_ratio) + f" {where}" * (least > max_ratio))
        fields |= {"max_ratio": max_ratio, "least_ratio": least}
        fields["passed"] &= least <= max_ratio
    return texts


def page(data: Dataset, remark: str = "", **options: Any) -> bytes:
    """Return the page of ``html_report``, with these options. Its title ends in ``remark``."""
    names = [Path(os.path.abspath(path)).name for path in data.arguments.files]
    column = data.score_names[0] if data.score_names and not data.n_classes else None
    calibre.html_report(
        data.labels,
        data.scores,
        draft := temporary_file([]),
        segments=data.segments,
        groups=data.groups,
        class_names=data.inputs.classes if data.n_classes else None,
        title=": ".join(filter(None, ["Calibration report", column, data.inputs.horizon])) + remark,
        source="standard input" if names == ["-"] else Path(", ".join(names)),
        random_state=data.arguments.seed,
        **_options(data) | options,
    )
    return draft.read_bytes()


def _plot(data: Dataset, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    labels, scores = data.labels, data.on_device()
    bands = []
    if data.arguments.ties != "half" or data.n_rows <= _MOST_ROWS_WITH_BANDS:
        options = _options(data) | {"random_state": data.arguments.seed}
        options["progress"] = sys.stderr.isatty()
        # Consistency bands draw outcomes row by row, and cannot allow for groups or for sampling.
        if not data.has_groups and data.weight_kind != "sampling":
            bands.append(
                calibre.consistency_bands(scores if data.fits_in_memory else labels, **options)
            )
        bands.append(calibre.confidence_bands(labels, scores, groups=data.groups, **options))
    ax = calibre.corp_reliability(labels, scores, **_options(data)).plot(bands=bands)
    write_figure(ax.figure, path)


def report(arguments: Namespace) -> int:
    check_outputs(arguments, arguments.plot, arguments.html)
    if arguments.multi_label:
        flags = "plot html interval max_error max_ratio grades"
        refuse_flags(arguments, flags, "--multi-label. Pass one label's columns alone")
    given = read_data(arguments)
    if given.n_classes and arguments.max_ratio:
        raise ValueError(
            f"--max-ratio needs one score column, found {given.n_classes}. Pass one class's score "
            "with --positive LABEL --one-vs-rest."
        )
    data = whole = _summarised(given)
    classes = data.inputs.classes
    if data.inputs.kind == "logit":
        is_softmax = data.n_classes and not arguments.multi_label
        note(f"The report is on their {'softmax' if is_softmax else 'sigmoid'}.")
    if arguments.multi_label:
        result = _report(data)
        text = f"{result}{_key_to('label', result.worst_labels, classes)}"
        print_result(arguments, [text], result.to_dict() | {"labels": classes})
        return 0

    texts = []
    fields = {}
    if data.n_classes:
        result = _report(data)
        text = str(result).replace("\n", ", over all classes\n", 1)
        texts.append(text + _key_to("class", result.worst_classes, classes))
        fields = {"multiclass": result.to_dict(), "classes": classes}
        note("The first report, and any table or diagram, are on each row's most likely class.")
        data = _top_label(data)
    if data.fits_in_memory and data.labels.dtype.kind == "f":
        whole, count = _with_ties_split(data)
        data = whole
        if arguments.by or arguments.grades or arguments.html:
            note("The counts of a table or a page have each tie as a win and as a loss.")
        result = _report(data)
        ratio = result.unique_prediction_ratio * result.n_observations / count
        result = replace(result, n_observations=count, unique_prediction_ratio=ratio)
    else:
        result = _report(data)
    texts.insert(0, str(result))
    fields = result.to_dict() | fields
    if data.has_segments:
        table = _tabulator(data, segments=data.segments)()
        texts.append(with_flags(str(table)))
        fields["by"] = table.to_dict()
    graded = []
    if arguments.grades:
        if data.inputs.scale == "percent":
            note("--grades are probabilities, even under --percent: 0.5 is 50%.")
        rows = data if given.forecasts is None else _by_grade(given)
        graded = [_tabulator(rows, grades=arguments.grades)]
        texts.append(with_flags(str(graded[0]())))
        fields["grades"] = graded[0]().to_dict()
    if arguments.max_error is not None or arguments.max_ratio:
        texts += _gates(data, graded, fields)
    with ExitStack() as drafts:  # the page takes its place only if the diagram does
        if arguments.html:
            content = page(whole, grades=graded[0]() if graded else None)
            drafts.enter_context(writing(arguments.html)).write(content)
        if arguments.plot:
            _plot(data, arguments.plot)
    print_result(arguments, texts, fields, arguments.plot, arguments.html)
    return 0 if fields.get("passed", True) else 1


def threshold(arguments: Namespace) -> None:
    data = _summarised(read_data(arguments))
    if data.n_classes:
        note("The threshold is on the probability of each row's most likely class.")
    elif data.inputs.scale == "percent":
        note("The threshold is on the scores after they are divided by 100.")
    names = "precision", "recall", "false_positive_rate", "accept", "confidence"
    options = {name: getattr(arguments, name) for name in names}
    options |= _options(data) | {"groups": data.groups}
    choice = calibre.choose_threshold(data.labels, data.on_device(), **options)
    if arguments.accept == "below" and data.inputs.classes:
        note(f"Label 0, which is wanted, stands for {data.inputs.classes[0]!r}.")
    print_result(arguments, [with_flags(str(choice))], choice.to_dict())


def compare_models(arguments: Namespace) -> None:
    refuse_flags(arguments, "predicted", "compare-models, whose models share one label")
    data = read_dataset(arguments)
    columns = (calibre.to_device(np.array(column), arguments.device) for column in data.scores.T)
    models = dict(zip(data.score_names or (), columns, strict=True))
    options = _options(data) | {"groups": data.groups, "random_state": arguments.seed}
    comparison = calibre.compare_models(data.labels, models, **options)
    print_result(arguments, [comparison], comparison.to_dict())
