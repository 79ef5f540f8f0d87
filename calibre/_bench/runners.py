"""Each backend, and scikit-learn: where its data goes, what it calls, and how it is timed."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import GroupKFold, PredefinedSplit, StratifiedKFold, cross_val_predict

import calibre

from ..backends._api import backend_for, is_device_array
from .basics import best_time, timed
from .calls import Call, Inputs

_REPEAT_SECONDS = 0.1
_isotonic = partial(IsotonicRegression, out_of_bounds="clip")


class Runner:
    """calibre on one device."""

    def __init__(self, name: str = "numpy", device: str = "cpu") -> None:
        self.name = name
        self.device = device

    @cached_property
    def _backend(self) -> Any:
        return backend_for(self.move(np.zeros(1)))

    def function(self, call: Call) -> Any:
        """Return what does this call's work here, or ``None`` if nothing does."""
        return call.function

    def tolerance(self, call: Call) -> float:
        return call.tolerance

    def move(self, array: np.ndarray) -> Any:
        return calibre.to_device(array, self.device)

    def arguments(self, call: Call, inputs: Inputs) -> list[Any]:
        values = [getattr(inputs, name) for name in call.inputs.split()]
        return [self.move(value) if isinstance(value, np.ndarray) else value for value in values]

    def work(self, call: Call, inputs: Inputs) -> Callable[[], Any]:
        """Return the call, with its arguments in place."""
        return partial(self.function(call), *self.arguments(call, inputs))

    def finish(self, work: Callable[[], Any]) -> Any:
        """Do the work, and return its result once nothing is left running."""
        result = work()
        self._backend.wait()
        return result

    def measure(self, work: Callable[[], Any]) -> tuple[dict[str, Any], Any]:
        """Return the best warm time, with what the first call took beyond it, and the result."""
        self.finish(lambda: None)
        finished = partial(self.finish, work)
        first, result = timed(finished)
        second = min(first, timed(finished)[0])  # the CPU's kernels may load in either
        warm = best_time(finished, second, budget=_REPEAT_SECONDS)
        is_noise = first - warm < max(0.02, warm)
        return {"seconds": warm, "compile_seconds": 0.0 if is_noise else first - warm}, result

    def runs_on_host(self, call: Call, inputs: Inputs) -> bool:
        """Say whether the library takes the call off the card, so that any gain is noise."""
        return call.name != "transform" and self._backend.prefers_host("call", inputs.x.size)

    def transfer_seconds(self, call: Call, inputs: Inputs, result: Any) -> float:
        """Time the copy of a call's arguments to the device, and that of its result to the host."""

        def both_ways() -> None:
            self.arguments(call, inputs)
            if is_device_array(result):
                calibre.to_device(result, "cpu")

        return self.measure(both_ways)[0]["seconds"]


class _Logits(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its logits."""

    def fit(self, X: np.ndarray, y: Any) -> "_Logits":
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return (X[:, 1] - X[:, 0]) / 2 if X.shape[1] == 2 else X  # it takes z for (-z, z)

    predict = decision_function


def sklearn_temperature(x: np.ndarray, y: np.ndarray, w: Any = None) -> Any:
    every_row = np.arange(len(y))
    frozen = FrozenEstimator(_Logits().fit(x, y))
    model = CalibratedClassifierCV(frozen, method="temperature", cv=[(every_row, every_row)])
    return model.fit(x, y, sample_weight=w)


def _log_temperature(*rows: Any) -> float:
    return -math.log(sklearn_temperature(*rows).calibrated_classifiers_[0].calibrators[0].beta_)


def _out_of_fold(x: np.ndarray, y: np.ndarray, w: Any, groups: Any, folds: Any = None) -> Any:
    splitter = StratifiedKFold if groups is None else GroupKFold
    cv = splitter(5, shuffle=True, random_state=0) if folds is None else PredefinedSplit(folds)
    return cross_val_predict(_isotonic(), x, y, groups=groups, cv=cv, params={"sample_weight": w})


class ScikitLearn(Runner):
    """The same jobs in scikit-learn, which stops its searches sooner and merges close scores."""

    def function(self, call: Call) -> Any:
        return {
            "fit": lambda *rows: _isotonic().fit(*rows),
            "transform": IsotonicRegression.transform,
            "cv=5": _out_of_fold,
            "ready folds": _out_of_fold,
            "temperature": _log_temperature,
        }.get(call.name)

    def tolerance(self, call: Call) -> float:
        return 1e-2 if call.classes > 1 else 1e-6

    def arguments(self, call: Call, inputs: Inputs) -> list[Any]:
        if call.name == "transform":
            return [_isotonic().fit(inputs.x, inputs.y, inputs.w), inputs.x]
        return super().arguments(call, inputs)
