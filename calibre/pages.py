"""The calibration report as one self-contained HTML page."""

import base64
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from html import escape
from pathlib import PureWindowsPath
from string import Template
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from . import __version__
from ._inputs.columns import check_indexes
from ._inputs.forecasts import Forecasts, binary_rows
from ._sources.routing import ARRAYS_OR_SUMMARY, forecasts_of, open_forecasts
from ._sources.summary.summary import Summary
from ._statistics.results import FIGURES
from ._types import ArrayLike, Labels, ScoreKind, Seed
from ._utils.files import replacing
from ._utils.tables import html_table, significant
from .evaluation import calibration_report
from .evaluation._bands import default_band
from .evaluation._corp import reliability_diagram
from .plots import plot_decision_curve
from .plots._style import check_class_names, pyplot
from .validation._decision import compute_decision_curve
from .validation._statistics import compute_statistics
from .validation._table import CalibrationTable, compute_table, grade_table

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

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
  white-space: nowrap; overflow-wrap: break-word; }
th { white-space: normal; max-width: 24em; }
th:first-child { min-width: 7.5em; }
.figures td:last-child, .figures th:last-child { text-align: left; color: #555;
  white-space: normal; }
dl { display: grid; grid-template-columns: auto 1fr; gap: 0.2rem 1rem; font-size: 0.9rem; }
dt { color: #555; white-space: nowrap; }
dd { margin: 0; }
@media print, (max-width: 36rem) { table { font-size: 0.68rem; }
  th, td { padding: 0.2rem 0.25rem; } th { max-width: 12em; } }
@media print {
  body { font-size: 10pt; padding: 0; }
  h2, h2 + p, h3 { break-after: avoid; }
  tr, .scroll, .pair > div { break-inside: avoid; }
  .pair { gap: 0 1rem; }
  .pair > div { flex-basis: 20rem; }
  img.wide { max-width: 32rem; }
  .scroll { overflow: visible; }
  .pair td { white-space: normal; } }
</style></head><body><h1>$title</h1><dl>$about</dl>$verdicts
<h2>Reliability</h2><div class="pair">$diagrams</div>
<h2>Scores</h2><div class="pair">$scores</div>
$validation$segments$appendix</body></html>
""")
_VALIDATION = Template("""<h2>Validation statistics</h2><div class="pair">$statistics</div>
<h2>Does it matter?</h2>
<p>Forecasts are worth acting on at the thresholds where their curve is the highest.</p>$curves""")
_LEVEL = 0.95
_MAX_SVG_BYTES = 120_000  # a picture with more marks is smaller as a PNG
_MINOR_FIGURES = """smooth_calibration_error expected_calibration_error plugin_calibration_error
    sweep_calibration_error n_unique_predictions"""
_SECRETS = re.compile(r"//[^/;]*@|\?.*|[;&#\s]\w+=.*", re.DOTALL)
"""A URI's user and password, its query, and the settings of a connection string."""


class _Forecast(NamedTuple):
    report: Any
    rows: Forecasts  # as they were given, with any logits
    column: Forecasts  # as one column of probabilities; for a matrix, those of the top label
    tables: list[CalibrationTable]
    shape: tuple[int, ...]


def _tables(rows: Forecasts, grades: Any) -> list[CalibrationTable]:
    """Tabulate the grades, each column of segments, and their combinations if one is off."""
    tables = []
    if grades is not None:
        is_table = isinstance(grades, CalibrationTable)
        tables.append(grades if is_table else grade_table(rows, grades, _LEVEL))
    columns = rows.segments or ()
    for number, column in enumerate(columns, 1):
        if column.names == (None,) and len(columns) > 1:
            column = replace(column, names=(f"column {number}",))
        tables.append(compute_table(replace(rows, segments=(column,)), _LEVEL))
    if len(columns) > 1 and (table := compute_table(rows, _LEVEL)).flagged.any():
        tables += [table] if table.names != ("column", "segment") else []
    return tables


def _evaluate(stack: ExitStack, y_true: Any, y_pred: Any, **options: Any) -> _Forecast:
    """Check one set of forecasts and report on it. Its rows stay open until the stack closes."""
    grades = options.pop("grades")
    reading: dict[str, Any] = {"routes": ARRAYS_OR_SUMMARY, "matrix": None, "keep_logits": True}
    rows = stack.enter_context(open_forecasts(y_true, y_pred, **reading, **options))
    plain = replace(rows, segments=None)
    column = binary_rows(plain)
    if (summary := rows.summary) is not None:
        by_segment = forecasts_of(summary, by_segment=True)
        report = calibration_report(summary)
        shape: tuple[int, ...] = (summary.n_observations,)
    else:
        by_segment = replace(column, segments=rows.segments) if rows.n_classes else rows
        report = calibration_report(y_true, y_pred, **options)
        shape = (len(rows),)
        if rows.n_classes:
            shape += (rows.n_classes - rows.has_other_class,)
    return _Forecast(report, plain, column, _tables(by_segment, grades), shape)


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


def _scores(forecast: _Forecast, class_names: list[str] | None, are_minor: bool = False) -> str:
    if forecast.rows.n_classes:
        figures = forecast.report._figures(class_names)
    else:
        minor = {FIGURES[name].title for name in _MINOR_FIGURES.split()}
        figures = [line for line in forecast.report._figures() if (line[0] in minor) == are_minor]
    caption = "Other measures of error" if are_minor else "Scores and calibration errors"
    return _scrolling(html_table(caption, [("", "value", "note"), *figures]), "figures")


def _described(calibrator: Any) -> str:
    """Return a calibrator's class, all its parameters, and the single numbers that it learned."""
    from sklearn import config_context

    with config_context(print_changed_only=False):
        words = " ".join(repr(calibrator).split())
    learned = [
        f"{name} = {value:.6g}"
        for name, value in vars(calibrator).items()
        if name.endswith("_") and isinstance(value, float)
    ]
    words += f", with {', '.join(learned)}" if learned else ""
    inner = getattr(calibrator, "calibrator_", None)
    return words if inner is None else f"{words}, around {_described(inner)}"


def _about(source: Any, n_rows: int, calibrator: Any) -> str:
    """List what the page is of. Of a path or a URI, it gives only the last name."""
    place = os.fspath(source or "")
    if isinstance(source, str) or ":/" in place:  # a path on a disk has no query to cut off
        place = _SECRETS.sub("/", place)
    facts = {
        "File": PureWindowsPath(place).name,
        "Rows": f"{n_rows:,}",
        "Calibrator": calibrator is not None and _described(calibrator),
        "Library": f"calibre-xp {__version__}",
    }
    return "".join(f"<dt>{k}</dt><dd>{escape(text)}</dd>" for k, text in facts.items() if text)


def _statistics(forecast: _Forecast) -> str:
    try:
        return _scrolling(compute_statistics(forecast.rows, _LEVEL)._repr_html_())
    except ValueError as error:
        return f"<p>Not available: {escape(str(error))}</p>"


def _page(
    title: str,
    about: str,
    forecasts: dict[str, _Forecast],
    class_names: list[str] | None,
    random_state: Seed,
) -> str:
    """Fill in the template for one forecast, or for those before and after calibration."""
    is_pair = len(forecasts) > 1

    def side_by_side(render: Callable[..., str], *options: Any) -> str:
        return "".join(
            f"<div>{f'<h3>{name}</h3>' if is_pair else ''}{render(forecast, *options)}</div>"
            for name, forecast in forecasts.items()
        )

    parts = {"title": escape(title), "about": about}
    parts |= dict.fromkeys(["verdicts", "validation", "segments", "appendix"], "")
    parts["diagrams"] = side_by_side(_diagram, random_state)
    parts["scores"] = side_by_side(_scores, class_names)
    for name, (report, _, _, tables, _) in forecasts.items():
        prefix, suffix = (f"{name}: ", f", {name.lower()}") if is_pair else ("", "")
        parts["verdicts"] += f'<p class="verdict">{prefix}{escape(report.verdict)}</p>'
        for table in tables:
            height = 4.2 if table.ordered else 1.6 + 0.22 * min(len(table), 40)
            image = _image(table.plot, "Observed over expected, by segment", height)
            listing = _scrolling(table._repr_html_())
            parts["segments"] += f"<h2>By {escape(table._heading())}{suffix}</h2>{image}{listing}"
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
        minor = side_by_side(_scores, None, True)
        parts["appendix"] = f'<h2>Appendix</h2><div class="pair">{minor}</div>'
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
    grades: ArrayLike | CalibrationTable | None = None,
    calibrator: "BaseEstimator | None" = None,
    source: str | os.PathLike[str] | None = None,
) -> None:
    """Write one page, with no script or link, that says how well calibrated forecasts are.

    It has the verdict, the reliability diagram with a band, the scores, the validation statistics,
    the decision curve and any grades and segments. For a matrix it has the multiclass report, and
    the rest is about the top label. This needs the extra ``plots``. The write is atomic.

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
        Segments or periods, as in :func:`calibration_table`. Each column gets a table, and so do
        their combinations if one of those is off.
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
    grades : array-like or CalibrationTable, optional
        Edges of the forecast, as in :func:`calibration_table`. Without ``calibrated``, this may
        be that function's table instead.
    calibrator : calibrator, optional
        The page names it, with its parameters. It is not applied.
    source : str or path, optional
        Where the rows came from. The page gives the last name, without folders, password or query.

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
    if calibrated is not None and isinstance(grades, CalibrationTable):
        raise ValueError("With calibrated, grades must be edges, found a table.")
    columns = {"y_true": y_true, "y_pred": y_pred, "calibrated": calibrated, "segments": segments}
    check_indexes(columns)
    options: dict[str, Any] = {"sample_weight": sample_weight, "groups": groups}
    options |= {"segments": segments, "grades": grades, "multilabel": False}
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
        summary = before.rows.summary
        n_rows = round(summary._cells.entries.count.sum()) if summary else len(before.rows)
        page = _page(title, _about(source, n_rows, calibrator), forecasts, names, random_state)
    with replacing(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))
