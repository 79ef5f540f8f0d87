"""The calibration report as one self-contained HTML page."""

import base64
import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from html import escape
from string import Template
from typing import Any, NamedTuple, cast

from ._inputs.columns import check_indexes
from ._inputs.forecasts import Forecasts, binary_rows
from ._sources.routing import ARRAYS_OR_SUMMARY, open_forecasts
from ._sources.summary.summary import Summary
from ._types import ArrayLike, Labels, ScoreKind, Seed
from ._utils.files import replacing
from ._utils.tables import html_table, significant
from .evaluation import calibration_report
from .evaluation._bands import default_band
from .evaluation._corp import reliability_diagram
from .plots import plot_decision_curve
from .plots._style import check_class_names, pyplot
from .validation import calibration_table
from .validation._decision import compute_decision_curve
from .validation._statistics import compute_statistics
from .validation._table import CalibrationTable, compute_table

__all__ = ["html_report"]

_PAGE = Template("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>$title</title><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; margin: 0 auto;
  max-width: 74rem; padding: 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2rem; border-bottom: 1px solid #ccc; }
.verdict { font-size: 1.1rem; border-left: 4px solid #0072B2; padding-left: 1rem; }
.pair { display: flex; flex-wrap: wrap; gap: 0 2rem; }
.pair > div { flex: 1 1 33rem; min-width: 0; }
img { width: 100%; max-width: 30rem; height: auto; }
img.wide { max-width: 44rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
caption { text-align: left; color: #555; padding-bottom: 0.3rem; }
th, td { padding: 0.2rem 0.5rem; border-bottom: 1px solid #e5e5e5; text-align: right;
  white-space: nowrap; overflow-wrap: normal; }
.figures td:last-child, .figures th:last-child { text-align: left; color: #555;
  white-space: normal; }
@media (max-width: 36rem) { table { font-size: 0.72rem; } th, td { padding: 0.2rem 0.25rem; } }
</style></head><body><h1>$title</h1>$verdicts
<h2>Reliability</h2><div class="pair">$diagrams</div>
<h2>Scores</h2><div class="pair">$scores</div>
$validation$segments</body></html>
""")
_VALIDATION = Template("""<h2>Validation statistics</h2><div class="pair">$statistics</div>
<h2>Does it matter?</h2>
<p>Forecasts are worth acting on at the thresholds where their curve is the highest.</p>$curves""")
_LEVEL = 0.95
_MAX_SVG_BYTES = 120_000  # a picture with more marks is smaller as a PNG


class _Forecast(NamedTuple):
    report: Any
    rows: Forecasts  # as they were given, with any logits
    column: Forecasts  # as one column of probabilities; for a matrix, those of the top label
    table: CalibrationTable | None
    shape: tuple[int, ...]


def _evaluate(stack: ExitStack, y_true: Any, y_pred: Any, **options: Any) -> _Forecast:
    """Check one set of forecasts and report on it. Its rows stay open until the stack closes."""
    reading: dict[str, Any] = {"routes": ARRAYS_OR_SUMMARY, "matrix": None, "keep_logits": True}
    rows = stack.enter_context(open_forecasts(y_true, y_pred, **reading, **options))
    plain = replace(rows, segments=None)
    if (summary := rows.summary) is not None:
        table = calibration_table(summary, level=_LEVEL) if summary._segments else None
        report = calibration_report(summary)
        shape: tuple[int, ...] = (summary.n_observations,)
    else:
        by_segment = binary_rows(rows) if rows.segments and rows.n_classes else rows
        table = compute_table(by_segment, _LEVEL) if rows.segments else None
        report = calibration_report(y_true, y_pred, **options)
        shape = (len(rows),)
        if rows.n_classes:
            shape += (rows.n_classes - rows.has_other_class,)
    return _Forecast(report, plain, binary_rows(plain), table, shape)


def _scrolling(markup: str, css_class: str = "") -> str:
    """Let a table scroll on a narrow screen, while the paragraphs after it wrap."""
    table, end, notes = markup.partition("</table>")
    return f'<div class="scroll {css_class}">{table}{end}</div>{notes}'


def _image(draw: Callable[..., Any], description: str, height: float | None = None) -> str:
    """Return an inline image of ``draw(ax=...)``. It is square, or wide if it has a height."""
    figure = pyplot().Figure((7.0, height) if height else (4.8, 4.8), layout="constrained")
    draw(ax=figure.subplots())
    file, kind = io.BytesIO(), "svg+xml"
    figure.savefig(file, format="svg", metadata={"Date": None})
    if file.tell() > _MAX_SVG_BYTES:
        file, kind = io.BytesIO(), "png"
        figure.savefig(file, format="png", dpi=130)
    source = f"data:image/{kind};base64," + base64.b64encode(file.getvalue()).decode()
    return f'<img class="{"wide" if height else ""}" alt="{escape(description)}" src="{source}">'


def _diagram(forecast: _Forecast, random_state: Seed) -> str:
    try:
        band = default_band(forecast.column, random_state)
    except ValueError:  # a single group cannot be resampled
        band = None

    def draw(ax: Any) -> None:
        reliability_diagram(forecast.column).plot(ax=ax, bands=band)
        if forecast.rows.n_classes:
            ax.set(xlabel="confidence", ylabel="accuracy")

    return _image(draw, f"Reliability diagram. {forecast.report.verdict}")


def _scores(forecast: _Forecast, class_names: list[str] | None) -> str:
    report = forecast.report
    figures = report._figures(class_names) if forecast.rows.n_classes else report._figures()
    lines = [("", "value", "note"), *figures]
    return _scrolling(html_table("Scores and calibration errors", lines), "figures")


def _statistics(forecast: _Forecast) -> str:
    try:
        return _scrolling(compute_statistics(forecast.rows, _LEVEL)._repr_html_())
    except ValueError as error:
        return f"<p>Not available: {escape(str(error))}</p>"


def _page(
    title: str, forecasts: dict[str, _Forecast], class_names: list[str] | None, random_state: Seed
) -> str:
    """Fill in the template for one forecast, or for those before and after calibration."""
    is_pair = len(forecasts) > 1

    def side_by_side(render: Callable[..., str], *options: Any) -> str:
        return "".join(
            f"<div>{f'<h3>{name}</h3>' if is_pair else ''}{render(forecast, *options)}</div>"
            for name, forecast in forecasts.items()
        )

    parts = {"title": escape(title), "verdicts": "", "validation": "", "segments": ""}
    parts["diagrams"] = side_by_side(_diagram, random_state)
    parts["scores"] = side_by_side(_scores, class_names)
    for name, (report, _, _, table, _) in forecasts.items():
        prefix, suffix = (f"{name}: ", f", {name.lower()}") if is_pair else ("", "")
        parts["verdicts"] += f'<p class="verdict">{prefix}{escape(report.verdict)}</p>'
        if table is not None:
            height = 4.2 if table.ordered else 1.6 + 0.22 * min(len(table), 40)
            image = _image(table.plot, "Observed over expected, by segment", height)
            listing = _scrolling(table._repr_html_())
            parts["segments"] += f"<h2>Segments{suffix}</h2>{image}{listing}"
    if is_pair:
        loss = " to ".join(significant(f.report.log_loss) for f in forecasts.values())
        brier = " to ".join(significant(f.report.brier_score) for f in forecasts.values())
        parts["verdicts"] += f"<p>Log loss goes from {loss}, and the Brier score from {brier}.</p>"
    if not any(forecast.rows.n_classes for forecast in forecasts.values()):
        curves = {
            name: compute_decision_curve(forecast.column) for name, forecast in forecasts.items()
        }
        image = _image(partial(plot_decision_curve, curves), "Decision curve", height=4.2)
        statistics = side_by_side(_statistics)
        parts["validation"] = _VALIDATION.substitute(statistics=statistics, curves=image)
    return _PAGE.substitute(parts)


def html_report(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | str | os.PathLike[str] | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    calibrated: ArrayLike | Summary | None = None,
    segments: Labels | Mapping[Any, Labels] | None = None,
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
    class_names: Sequence[str] | None = None,
    title: str = "Calibration report",
    random_state: Seed = 0,
) -> None:
    """Write one page, with no script or link, that says how well calibrated forecasts are.

    It has the verdict, the reliability diagram with a band, the scores, the validation statistics,
    the decision curve and any segments. For a matrix it has the multiclass report, and the rest is
    about the top label. This needs the extra ``plots``. The write is atomic.

    Parameters
    ----------
    y_true, y_pred : array-like
        0/1 labels and a column of scores, or class numbers and a matrix. Or a :class:`Summary`,
        with any segments that it has, as in ``html_report(summary, path)``.
    path : str or path
        The file to write or replace.
    calibrated : array-like or Summary, optional
        Probabilities after calibration, to show beside ``y_pred``; beside a summary, their summary.
        They should be out of fold.
    segments : array-like, frame or dict of columns, optional
        Segments or periods, as in :func:`calibration_table`.
    groups : array-like, optional
        Labels of related rows, for the band and the intervals.
    sample_weight, input : optional
        As in :func:`calibration_report`.
    class_names : list of str, optional
        One for each column of a matrix.
    title : str
        The page's heading. Weights from :func:`outcome_at_horizon` add their horizon to it.
    random_state : int, Generator, RandomState or None
        Seeds the resampling of the bands.

    Raises
    ------
    ValueError
        If the input breaks a rule; no file is then written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     html_report([0, 1, 0, 1] * 50, [0.6, 0.7, 0.8, 0.9] * 50, f"{folder}/report.html")
    ...     "too high" in pathlib.Path(folder, "report.html").read_text()
    True
    """
    if isinstance(y_true, Summary) and path is None:
        y_pred, path = None, cast(Any, y_pred)
    if path is None:
        raise TypeError("html_report needs the path to write, found none.")
    if calibrated is not None and isinstance(calibrated, Summary) != isinstance(y_true, Summary):
        raise ValueError("calibrated must be a Summary if y_true is one, and only then.")
    columns = {"y_true": y_true, "y_pred": y_pred, "calibrated": calibrated, "segments": segments}
    check_indexes(columns)
    options = dict(sample_weight=sample_weight, groups=groups, segments=segments, multilabel=False)
    with ExitStack() as stack:
        before = _evaluate(stack, y_true, y_pred, input=input, **options)
        forecasts = {"Forecasts": before}
        if calibrated is not None:
            data = (calibrated, None) if isinstance(calibrated, Summary) else (y_true, calibrated)
            forecasts = {"Before": before, "After": _evaluate(stack, *data, **options)}
        if len(shapes := {forecast.shape for forecast in forecasts.values()}) > 1:
            raise ValueError(f"calibrated must have the shape of y_pred, found {sorted(shapes)}.")
        n_classes = sum(before.shape[1:])
        names = None if class_names is None else check_class_names(class_names, n_classes)
        if outcome := getattr(sample_weight, "outcome", ""):
            title = f"{title}: {outcome}"
        page = _page(title, forecasts, names, random_state)
    with replacing(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))
