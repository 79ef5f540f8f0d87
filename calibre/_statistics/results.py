"""The base classes of results, and the printed name of each figure.

A result supplies a title, a table of text and closing paragraphs. Its text and HTML forms,
``to_dict`` and ``to_frame`` are written here, once.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from .._utils.tables import html_table, pandas, significant, text_table
from ..persistence._upgrade import upgraded_state
from .scores import BRIER, LOG_LOSS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame  # type: ignore[import-untyped]


class Figure(NamedTuple):
    title: str
    note: str = ""
    """How the figure is defined or read. Braces are filled from the result's fields."""


FIGURES = {
    "n_observations": Figure("observations"),
    "base_rate": Figure("base rate"),
    "mean_prediction": Figure("mean forecast"),
    "accuracy": Figure("accuracy"),
    "log_loss": Figure(LOG_LOSS.title, "lower is better"),
    "brier_score": Figure(BRIER.title, "lower is better"),
    "miscalibration": Figure("  = miscalibration", "in sample, so part of it is noise"),
    "discrimination": Figure("  - discrimination", "higher is better"),
    "uncertainty": Figure("  + uncertainty", "the score of the base rate"),
    "mean_calibration_error": Figure("mean error", "mean forecast against base rate"),
    "smooth_calibration_error": Figure("smooth error", "no bins to choose"),
    "expected_calibration_error": Figure(
        "expected error", "L1, {n_bins:,} bins of equal width, with noise"
    ),
    "debiased_calibration_error": Figure(
        "debiased error", "L2, {n_bins:,} bins of equal mass, noise removed"
    ),
    "plugin_calibration_error": Figure(
        "plug-in error", "L2, {n_bins:,} bins of equal mass, with noise"
    ),
    "sweep_calibration_error": Figure("sweep error", "L2, {sweep_n_bins:,} bins of equal mass"),
    "n_unique_predictions": Figure("distinct forecasts"),
    "n_certain_errors": Figure("certain errors", "a 0 or 1 that was wrong"),
    "slope": Figure("calibration slope"),
    "intercept": Figure("calibration intercept"),
    "observed_expected": Figure("observed/expected"),
    "auc": Figure("area under the ROC curve"),
    "ici": Figure("mean gap to the curve (ICI)"),
    "e50": Figure("median gap (E50)"),
    "e90": Figure("90th centile of the gap (E90)"),
    "spiegelhalter_z": Figure("Spiegelhalter's z"),
}


Line: TypeAlias = Sequence[str]
FrameParts: TypeAlias = tuple[Sequence[Hashable], Any, Any]
"""The names of a data frame's index, its labels, and a dict of columns or a list of rows."""


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, tuple | list):  # a tuple within it is a label, and stays a tuple
        return [item if isinstance(item, tuple) else _to_builtin(item) for item in value]
    return _to_builtin(asdict(value)) if is_dataclass(type(value)) else value


class Plottable:
    """Gives a result the ``plot`` method."""

    _plot_function: ClassVar[str]
    """The name of the function in ``calibre.plots`` that draws it."""

    def plot(self, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw this result with the matching function of ``calibre.plots``.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        **options : dict
            The other options of that function.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        from .. import plots

        return getattr(plots, self._plot_function)(self, ax=ax, **options)


class Result(ABC):
    """The base of every dataclass that a public function returns and that prints as a table."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _has_note_column = False
    """Whether the last column is a note on each figure, so that the text needs no headings."""
    _dict_keys: tuple[str, ...] = ()
    """The attributes in ``to_dict``; by default, the public fields."""

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _lines(self) -> Sequence[Line]:
        """Return the printed table: the headings, and then each row's cells."""

    @abstractmethod
    def _closing_paragraphs(self) -> list[str]:
        """Return the paragraphs that follow the table."""

    @abstractmethod
    def _frame_parts(self) -> FrameParts:
        """Return the index names, the index labels and the data of ``to_frame``."""

    def _paragraphs(self) -> list[str]:
        if (bound := getattr(self, "error_bound", None)) is None:
            return self._closing_paragraphs()
        note = f"Rows were pooled, which hides at most {significant(bound)} of the Brier score."
        return [note, *self._closing_paragraphs()]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_state(self, state))

    def __repr__(self) -> str:
        lines = self._lines()[1:] if self._has_note_column else self._lines()
        table = text_table(lines, self._has_note_column)
        return "\n".join([self._title(), *table, *self._paragraphs()])

    def _repr_html_(self) -> str:
        return html_table(self._title(), self._lines(), self._paragraphs())

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain Python values.

        Returns
        -------
        dict
            By name. Arrays and tuples become lists.
        """
        public = [name for name in self.__dataclass_fields__ if not name.startswith("_")]
        return {name: _to_builtin(getattr(self, name)) for name in self._dict_keys or public}

    def to_frame(self) -> "DataFrame":
        """Return the figures as a data frame. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            With the index and columns that the class describes. A report's is indexed by field,
            and has the one column ``value``.
        """
        pd = pandas()
        names, labels, data = self._frame_parts()
        if len(names) > 1:
            return pd.DataFrame(data, pd.MultiIndex.from_tuples(labels, names=names))
        return pd.DataFrame(data, pd.Index(labels, name=names[0], tupleize_cols=False))


class Report(Result):
    """The base of the reports, which list single figures and end with a ``verdict``."""

    _has_note_column = True
    verdict: str

    @abstractmethod
    def _figures(self) -> list[Line]:
        """Return a name, a value and a note for each figure."""

    def _figure(self, field: str, note: str = "") -> Line:
        """Return the line of a field, by default with the note that says how it is defined."""
        value = getattr(self, field)
        text = f"{value:,}" if isinstance(value, int) else significant(value)
        return FIGURES[field].title, text, note or FIGURES[field].note.format_map(vars(self))

    def _scores(self) -> list[Line]:
        """Return the lines of the log loss and the Brier score, with any interval of the latter."""
        note = ""
        if interval := getattr(self, "intervals", {}).get("brier_score"):
            limits = f"{significant(interval['lower'])} to {significant(interval['upper'])}"
            note = f"{100 * interval['level']:g}% interval {limits}"
        return [self._figure("log_loss"), self._figure("brier_score", note)]

    def _title(self) -> str:
        return "Calibration report"

    def _lines(self) -> list[Line]:
        return [("", "value", "note"), *self._figures()]

    def _closing_paragraphs(self) -> list[str]:
        return [self.verdict] if self.verdict else []

    def _frame_parts(self) -> FrameParts:
        metrics = self.to_metrics()
        return [None], list(metrics), {"value": list(metrics.values())}

    def to_metrics(self) -> dict[str, float]:
        """Return the single figures, without the words and tables that a logger would refuse.

        Returns
        -------
        dict of str to float
            For MLflow's ``log_metrics``, or a Hugging Face ``Trainer``'s ``compute_metrics``.
        """
        return {
            name: value
            for name, value in self.to_dict().items()
            if isinstance(value, int | float) and not isinstance(value, bool)
        }
