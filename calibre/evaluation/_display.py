"""How every report prints, and becomes a dict, a frame or a notebook table."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

from .._utils.tables import html_table, pandas, significant

if TYPE_CHECKING:
    from pandas import DataFrame  # type: ignore[import-untyped]


def brier_note(intervals: dict[str, Any]) -> str:
    if not (found := intervals.get("brier_score")):
        return "lower is better"
    lower, upper = significant(found["lower"]), significant(found["upper"])
    return f"{100 * found['level']:g}% interval {lower} to {upper}"


class Report:
    """The base of the reports, which are dataclasses with a ``verdict``."""

    def _lines(self) -> list[tuple[str, str, str]]:
        """Return a name, a value and a note for each figure."""
        raise NotImplementedError

    def _closing(self) -> list[str]:
        verdict = getattr(self, "verdict", "")
        return [verdict] if verdict else []

    def to_dict(self) -> dict[str, Any]:
        """Return the fields.

        Returns
        -------
        dict
            Plain Python values.
        """
        return asdict(cast(Any, self))

    def to_frame(self) -> "DataFrame":
        """Return the single figures. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            Indexed by field, with the one column ``value``.
        """
        figures = {k: v for k, v in self.to_dict().items() if isinstance(v, int | float)}
        return pandas().DataFrame({"value": figures})

    def __str__(self) -> str:
        lines = (f"{name:20}{value:>11}  {note}".rstrip() for name, value, note in self._lines())
        return "\n".join(["Calibration report", *lines, *self._closing()])

    def _repr_html_(self) -> str:
        lines = [("", "value", "note"), *self._lines()]
        return html_table("Calibration report", lines, self._closing())
