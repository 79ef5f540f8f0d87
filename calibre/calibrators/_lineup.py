"""The built-in calibrators that suit a task."""

from typing import Any

from ._core import Task
from ._one_vs_rest import OneVsRestCalibrator
from ._registry import BY_METHOD
from ._segmented import SegmentedCalibrator

_MOST_CLASSES_ONE_BY_ONE = 100


def for_method(method: str, task: Task) -> Any:
    """Return a calibrator by its short name, or ``None`` if it cannot take these scores."""
    calibrator = BY_METHOD[method].load()._for_task(task)
    if calibrator is None:
        return None
    matrix = calibrator.calibrator_tags().matrix
    if matrix is None or matrix == (task.n_classes > 0):
        return calibrator
    kind: Any = task.kind if task.kind in ("logit", "log_probability") else "columns"
    return None if matrix else OneVsRestCalibrator(calibrator, input=kind)


def lineup(task: Task, by_segment: bool = False) -> dict[str, Any]:
    """Return what a comparison tries by default."""
    direct = {}
    by_class = {}
    for method, entry in BY_METHOD.items():
        calibrator = for_method(method, task)
        if isinstance(calibrator, OneVsRestCalibrator):
            if entry.by_class and task.n_classes <= _MOST_CLASSES_ONE_BY_ONE:
                by_class[f"{method}_by_class"] = calibrator
        elif calibrator is not None:
            direct[method] = calibrator
    if by_segment and task.kind != "value":
        direct["segmented"] = SegmentedCalibrator._for_task(task)
    return direct | by_class
