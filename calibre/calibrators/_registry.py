"""The built-in calibrators, listed once: for the exports, comparison, loader and commands.

Nothing is imported until it is asked for, so that the command line's help is instant.
"""

import importlib
from typing import Any, NamedTuple


class Entry(NamedTuple):
    path: str
    """The module in this package, and the class."""
    method: str | None = None
    """Its name in a comparison and for ``--method``, if it is offered there."""
    by_class: bool = False
    """Whether a comparison of matrices tries it on each class."""
    without_sklearn: str | None = None
    """A base class that fits and saves the same, for a quick start."""
    public: bool = True

    @property
    def name(self) -> str:
        return self.path.partition(":")[2]

    def load(self) -> Any:
        return load_class(self.path)


# A comparison breaks ties in this order, so the simpler come first.
ENTRIES = (
    Entry("_logistic:PlattCalibrator", "platt", by_class=True),
    Entry("_logistic:BetaCalibrator", "beta"),
    Entry("_spline:SplineCalibrator", "spline"),
    Entry(
        "_isotonic:IsotonicCalibrator",
        "isotonic",
        by_class=True,
        without_sklearn="_blocks:Isotonic",
    ),
    Entry("_isotonic:CenteredIsotonicCalibrator", "centered", without_sklearn="_blocks:Centered"),
    Entry("_nearly_isotonic:NearlyIsotonicCalibrator", "nearly_isotonic"),
    Entry("_isotonic:RelaxedPAVACalibrator"),
    Entry("_venn_abers:VennAbersCalibrator", "venn_abers", by_class=True),
    Entry("_temperature:TemperatureScaler", "temperature"),
    Entry("_scaling:VectorScaler", "vector"),
    Entry("_scaling:MatrixScaler", "matrix"),
    Entry("_ensemble:EnsembleCalibrator", "ensemble"),
    Entry("_one_vs_rest:OneVsRestCalibrator"),
    Entry("_segmented:SegmentedCalibrator"),
    Entry("_multilabel:MultiLabelCalibrator"),
    Entry("_prior_shift:PriorShift"),
    Entry("_uncalibrated:Uncalibrated", public=False),
)
BY_NAME = {entry.name: entry for entry in ENTRIES}
BY_METHOD = {entry.method: entry for entry in ENTRIES if entry.method}


def load_class(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(f".{module}", __package__), name)


def entry_of(calibrator: Any) -> Entry | None:
    """Return the entry of a built-in calibrator. A user's subclass has none."""
    kind = type(calibrator)
    module = kind.__module__.removeprefix(f"{__package__}.")
    path = f"{module}:{kind.__qualname__}"
    return next((e for e in ENTRIES if path in (e.path, e.without_sklearn)), None)
