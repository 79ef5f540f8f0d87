"""Every migration of data that an earlier release stored: files, pickles and checkpoints.

Formats 1, 2 and 3 are those of releases 0.1.0, 0.2.0 and 0.3.0. A pickle records no format, so
every step is always applied, and fills in only what is missing.

``import calibre`` runs this module, so it imports only the standard library as it loads.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Fields that a format added, with the values that their absence implies. Names that end in an
# underscore are learned attributes, which only a fitted object has.

_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "BetaCalibrator": {"input": "probability", "smoothing": "auto", "smoothing_": 0.0},
    "OneVsRestCalibrator": {"input": "auto", "columns_": "given", "absent_classes_": []},
    "PlattCalibrator": {"smoothing": "auto", "smoothing_": 0.0},
    "TemperatureScaler": {"smoothing": 0.0, "smoothing_": 0.0},
}
_RISING = {"increasing": True, "increasing_": True}
_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "BetaCalibrator": _RISING,
    "Calibration": {"in_float32": False, "gives_class_logits": False, "description": None},
    "CalibrationTable": {"bin_edges": {}},
    "CenteredIsotonicCalibrator": {"input": None, **_RISING},
    "EnsembleCalibrator": _RISING,
    "IsotonicCalibrator": {"input": None},
    "MatrixScaler": {"linear": False},
    "MultiLabelCalibrator": {"input": None, "increasing": True, "ignore_index": None},
    "NearlyIsotonicCalibrator": {"input": None, **_RISING},
    "PlattCalibrator": {"increasing": True},
    "RelaxedPAVACalibrator": {"input": None, **_RISING},
    "SegmentedCalibrator": {"input": None, "increasing": True},
    "SplineCalibrator": {"input": None, **_RISING},
    "VectorScaler": {"linear": False},
    "VennAbersCalibrator": {"input": None, **_RISING},
}
_UNBOUNDED = {"y_min": None, "y_max": None}
_BOUNDED_IN_4 = """CenteredIsotonicCalibrator EnsembleCalibrator NearlyIsotonicCalibrator
    PlattCalibrator RelaxedPAVACalibrator SplineCalibrator Uncalibrated VennAbersCalibrator"""
_ADDED_IN_4: dict[str, dict[str, Any]] = {
    **dict.fromkeys(_BOUNDED_IN_4.split(), _UNBOUNDED),
    "BetaCalibrator": {"temperature_": 1.0, **_UNBOUNDED},
    "CalibratedClassifier": {"segment_columns": None},
    # With None, a wrapper would take on the bounds of an isotonic fit inside it.
    "PriorShift": {"target_mean": None, "y_min": 0.0, "y_max": 1.0},
    "SegmentedCalibrator": {"y_min": 0.0, "y_max": 1.0},
}


def _implied(name: str, stored: dict[str, Any], array: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the fields that a class has gained since format 1. ``array`` converts a list."""
    fields: dict[str, Any] = {}
    for added in (_ADDED_IN_2, _ADDED_IN_3, _ADDED_IN_4):
        fields |= added.get(name, {})
    if name == "SegmentedCalibrator" and isinstance(stored.get("segments_"), list):
        # Format 3 added these, with an entry for each column of segments.
        fields["bin_edges_"] = [None for _ in stored["segments_"]]
        fields["levels_"] = [array([0.0, 0.0]) for _ in stored["segments_"]]
    if name == "CalibrationTable":  # which did not record whether its weights were counts
        fields["jeffreys_p_value"] = array([float("nan") for _ in stored["segments"]])
    return fields


def upgraded_state(instance: object, state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickle's attributes in today's format, for ``instance.__setstate__``."""
    import numpy as np

    if "_published" in state:  # format 1 kept a second copy of a calibrator's learned attributes
        state = {"training_range_": None, **state}
        del state["_published"], state["_model"]
    implied: dict[str, Any] = {}
    for cls in type(instance).__mro__:  # a user's subclass needs the fields of its base
        if cls.__module__.startswith("calibre."):
            implied |= _implied(cls.__name__, state, np.array)
    if "n_features_in_" not in state:
        implied = {name: value for name, value in implied.items() if not name.endswith("_")}
    return implied | state


def upgraded_calibrator(entry: Any, is_fitted: bool) -> Any:
    """Return a model file's entry for a calibrator in today's format. The caller checks it."""
    if not isinstance(entry, dict) or not isinstance(entry.get("parameters"), dict):
        return entry
    state = entry.get("state")
    implied = _implied(str(entry.get("class")), state if isinstance(state, dict) else {}, list)
    learned = {name: implied.pop(name) for name in list(implied) if name.endswith("_")}
    entry = entry | {"parameters": implied | entry["parameters"]}
    if not is_fitted or not isinstance(state, dict):
        return entry
    # Format 2 added the first two keys, and formats 3 and 4 one each.
    added = {"feature_names": None, "training_range": None, "has_rest": False, "pooled": None}
    return added | entry | {"state": learned | state}


def upgraded_summary(entry: Any) -> Any:
    """Return a summary file's entry in today's format. The caller checks it."""
    added_in_4 = {"group_hashes": None, "top_label": False}
    return added_in_4 | entry if isinstance(entry, dict) else entry


def _convert_probabilities(summary: dict[str, Any], kind: str) -> None:
    """Put a saved summary on the scale of the scores. Up to 0.3.0 it was of probabilities."""
    import numpy as np

    summary["input"] = kind
    if kind == "clipped":
        return
    for lists, name in ((summary, "low"), (summary, "high"), (summary["entries"], "mean")):
        p = np.array(lists[name])
        logs = np.log(np.maximum(p, np.finfo(np.float64).tiny))
        scores = logs - np.log(np.maximum(1 - p, 2.0**-54)) if kind == "logit" else logs
        lists[name] = scores.tolist()


def upgrade_meter_state_dict(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a meter's ``state_dict`` in today's format.

    Up to format 3 it held the fused pass's table of sums; perhaps a summary; and for up to 65,536
    elements of several classes, the signed confidences and the weights themselves.
    """
    import numpy as np

    from .._sources.summary.summary import Weighting
    from .._statistics.outcomes import binned_summary, exact_summary, tally_edges
    from ..backends._api import CELL_EDGES, Tally, tally_size
    from ._summaries import encode_summary

    old = state["totals"]
    if old is None or "table" not in old:
        return state
    n_bins, width, summary = state["n_bins"], old["width"], old["summary"]
    table = np.array(old["table"])
    tally = Tally.of(table, n_bins, width)
    if summary is None and tally.bins.any():
        if old["kept"] is not None:
            rebuilt = exact_summary(*np.array(old["kept"]))
        elif tally.cells.any():
            rebuilt = binned_summary(tally.cells, CELL_EDGES)
        else:  # 0.2.0 kept only the bins
            rebuilt = binned_summary(tally.bins, tally_edges(n_bins, 53)[:-1])
        summary = rebuilt and encode_summary(rebuilt)
    if summary is not None:
        weights = Weighting(*old["weighting"])._asdict()
        summary = summary | {"weights": weights, "top_label": width > 1}
        if width == 1 and summary["input"] != state["input"]:
            _convert_probabilities(summary, state["input"])
    sums = table[: tally_size(n_bins, width, False)].tolist()
    totals = {name: old[name] for name in ("width", "n_elements", "one_hot")}
    totals |= {"summary": summary, "sums": sums, "is_coarse": old.get("is_coarse", False)}
    return {**state, "totals": totals}


def upgrade_meter_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled meter's options, and a ``state_dict`` that may itself need upgrading."""
    from ..backends._api import Tally
    from ._summaries import encode_summary

    if "_merged" not in state:
        return state
    totals = None
    if (table := state["_merged"]) is not None:
        n_binned = Tally.of(table, state["n_bins"], state["_width"]).bins[:, 0].sum()
        weighting, n_elements, summary = state.get("_rest") or ((), n_binned, None)
        totals = {
            "table": table,
            "width": state["_width"],
            "kept": state.get("_kept"),
            "summary": summary and encode_summary(summary),
            "weighting": weighting,
            "n_elements": round(n_elements),
            "one_hot": state.get("_one_hot"),
            "is_coarse": state.get("_is_from_bins", False) or "_rest" not in state,
        }
    replaced = "_merged _running _width _rest _kept _one_hot _is_from_bins _n_elements"
    options = {name: value for name, value in state.items() if name not in replaced.split()}
    saved = {"input": state["input"], "n_bins": state["n_bins"], "totals": totals}
    return {"shift_labels": False, "distributed": False, **options, "state_dict": saved}


# The classes that old pickles name


class Discarded:
    """Takes the place of any object in the part of an old pickle that the upgrade drops."""

    def __new__(cls, *fields: Any) -> "Discarded":
        return super().__new__(cls)


_DISCARDED = "persistence._upgrade:Discarded"
_OLD_PATHS: dict[str, dict[str, str]] = {
    "_crossfit": {"_Foreign": _DISCARDED},
    "_crossfit.contract": {},
    "_curve": {},
    "_data": {},
    "_data.segments": {
        "DeclaredSegments": "_inputs.segments:DeclaredSegments",
        "Segments": "_inputs.segments:Segments",
    },
    "_data.weights": {"DeclaredWeights": "_inputs.weights:DeclaredWeights"},
    "_results": {},
    "_results.binned_reports": {},
    "_results.comparison": {},
    "_results.decision": {},
    "_results.diagram": {},
    "_results.models": {},
    "_results.multilabel_report": {},
    "_results.payoffs": {},
    "_results.report": {"MeterReport": "evaluation._report:MeterReport"},
    "_results.table": {},
    "_results.threshold": {},
    "_results.validation": {},
    "_statistics.bands": {"Bands": "evaluation._bands:Bands"},
    "_summary": {},
    "_summary.cells": {
        "Cells": "_sources.summary.cells:Cells",
        "Entries": "_sources.summary.cells:Entries",
    },
    "_summary.summary": {},
    "_summary.weighting": {"Weighting": "_sources.summary.summary:Weighting"},
    "batches._entry": {},
    "batches._meter": {},
    "calibrators._base": {},
    "calibrators._ensemble": {},
    "calibrators._isotonic": {"Bounded": _DISCARDED},
    "calibrators._logistic": {"Beta": _DISCARDED, "Platt": _DISCARDED},
    "calibrators._multiclass": {"OneVsRest": _DISCARDED, "Temperature": _DISCARDED},
    "calibrators._multilabel": {},
    "calibrators._nearly_isotonic": {},
    "calibrators._one_vs_rest": {},
    "calibrators._prior_shift": {},
    "calibrators._scaling": {},
    "calibrators._segmented": {},
    "calibrators._spline": {},
    "calibrators._temperature": {},
    "calibrators._uncalibrated": {
        "Uncalibrated": "calibrators:Uncalibrated",
        "Unchanged": _DISCARDED,
    },
    "calibrators._venn_abers": {},
    "evaluation._bands": {"Bands": "evaluation._bands:Bands"},
    "evaluation._binned_reports": {},
    "evaluation._corp": {},
    "evaluation._multilabel_report": {},
    "evaluation._report": {},
    "export._torch": {"Calibration": "export._torch:Calibration"},
    "metrics._binned": {},  # a pickled scikit-learn search names the metric of its scorer
    "metrics._binned_errors": {},
    "metrics._scores": {},
    "metrics._smooth": {},
    "metrics._ties": {},
    "plots._calibrators": {},
    "plots._scores": {},
    "validation._decision": {},
    "validation._statistics": {},
    "validation._table": {},
}
"""Each private module that a release's pickles can name, whether or not it still exists.

A public name is looked up in ``calibre``. Any other is listed here, with its path today.
"""


def _find_moved(old_module: str, name: str) -> Any:
    """Return what an old path means today. This is the ``__getattr__`` of the old module."""
    if name in _OLD_PATHS[old_module]:
        module, _, name = _OLD_PATHS[old_module][name].partition(":")
        return getattr(importlib.import_module(f"calibre.{module}"), name)
    package = importlib.import_module("calibre")
    if name in package.__all__:
        return getattr(package, name)
    raise AttributeError(f"module 'calibre.{old_module}' has no attribute {name!r}")


class _OldPathImporter:
    """An import hook, through which ``pickle`` finds classes under their old paths.

    It gives each module of ``_OLD_PATHS`` a ``__getattr__``, and supplies an empty module for one
    that no longer exists.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "calibre" or module not in _OLD_PATHS:
            return None
        # A second import of the package leaves a second hook, which is of another class.
        others = [finder for finder in sys.meta_path if type(finder).__module__ != __name__]
        specs = (finder.find_spec(name, path) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), ModuleSpec(name, None, is_package=True))
        spec.loader_state = spec.loader
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make an empty module."""

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = partial(_find_moved, module.__name__.removeprefix("calibre."))
        real_loader = module.__spec__.loader_state
        if real_loader is not None:
            module.__loader__ = module.__spec__.loader = real_loader
            real_loader.exec_module(module)


sys.meta_path.insert(0, _OldPathImporter())
