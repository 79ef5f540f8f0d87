"""How the library inspects, fits and applies any calibrator, built in or written by a user."""

import inspect
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple, Protocol, cast

from sklearn import get_config
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from .._inputs.kind import SCORE_KINDS
from .._inputs.rows import Rows
from .._operations import Node
from .._solvers.training_sets import TrainingSets
from .._types import Array, ScoreKind
from .._utils.messages import tracked
from ..backends._api import Backend, ingest


@dataclass(frozen=True, kw_only=True)
class CalibratorTags:
    """What a calibrator declares about itself, by returning these from ``calibrator_tags()``.

    Any class with ``fit`` and ``transform`` may define that method. For one that does not, the
    score kind is its attribute ``input``, and it takes weights if ``fit`` names ``sample_weight``.

    Parameters
    ----------
    score_kind : {"probability", "logit", "log_probability"} or None
        What its scores must be. ``None`` takes any real scores.
    matrix : bool or None
        Whether it takes an (n, k) matrix in place of one column. ``None`` takes either.
    weights : bool
        Whether ``fit`` takes ``sample_weight``.
    passes_only : bool
        Whether it fits by passes over the rows, and so takes rows that come in parts, such as a
        Dask array's. This has an effect only for the built-in calibrators.

    Examples
    --------
    >>> from calibre import TemperatureScaler
    >>> tags = TemperatureScaler(input="logit").calibrator_tags()
    >>> tags.score_kind, tags.matrix
    ('logit', True)
    """

    score_kind: ScoreKind | None = None
    matrix: bool | None = False
    weights: bool = True
    passes_only: bool = False


def _is_ours(calibrator: Any) -> bool:
    """Say whether this is a ``BaseCalibrator``, which is defined in a higher layer."""
    return hasattr(type(calibrator), "_learned_rules")


def is_built_in(calibrator: Any) -> bool:
    """Say whether it has the library's own ``fit`` and ``transform``.

    It then takes checked rows, and fits all folds from shared passes. Any other calibrator is
    cloned for each fold, and used through its public methods.
    """
    return _is_ours(calibrator) and bool(calibrator._is_unmodified())


def takes_segments(calibrator: Any) -> bool:
    return _is_ours(calibrator) and bool(calibrator._takes_segments)


def multilabel_rule(calibrator: Any) -> bool | None:
    """Say whether a matrix of labels is multi-label; ``None`` means infer it from the values."""
    if getattr(calibrator, "_is_multilabel", False):
        return True
    return False if is_built_in(calibrator) else None


def ignore_index_of(calibrator: Any) -> Any:
    """Return the value that marks an unknown label, for a multi-label calibrator."""
    return getattr(calibrator, "ignore_index", None) if multilabel_rule(calibrator) else None


def takes_logs(calibrator: Any) -> bool:
    """Say whether its scores are logarithms of probabilities, and so may be -inf."""
    return tags_of(calibrator).score_kind == "log_probability"


def declared_kind(calibrator: Any) -> ScoreKind | None:
    """Return the kind of score that ``input`` requires; ``None`` for any, as with ``"clipped"``."""
    kind = getattr(calibrator, "input", None)
    is_known = isinstance(kind, str) and kind in SCORE_KINDS
    return cast(ScoreKind, kind) if is_known and kind != "clipped" else None


def inferred_tags(calibrator: Any) -> CalibratorTags:
    return CalibratorTags(
        score_kind=declared_kind(calibrator),
        weights="sample_weight" in inspect.signature(calibrator.fit).parameters,
    )


def tags_of(calibrator: Any) -> CalibratorTags:
    if not hasattr(calibrator, "calibrator_tags"):
        return inferred_tags(calibrator)
    tags = calibrator.calibrator_tags()
    if not isinstance(tags, CalibratorTags):
        raise ValueError(f"calibrator_tags() must return CalibratorTags, found {tags!r}.")
    return tags


def check_calibrator(calibrator: Any) -> None:
    methods = (getattr(calibrator, name, None) for name in ("fit", "transform"))
    if isinstance(calibrator, type) or not all(map(callable, methods)):
        raise ValueError(
            f"calibrator must be an instance with fit and transform methods, found {calibrator!r}."
        )


# Fitting and applying, on rows that have been checked


class Model(Protocol):
    """A fitted map. It holds NumPy arrays only, and applies on any backend.

    It may also have a ``formula``, which a backend can then write straight into the result.
    """

    def apply(self, backend: Backend, x: Array) -> Array: ...

    def _describe(self, x: Node, /) -> Node:
        """Return the same map as a formula, from which every export is made."""


class Foreign(NamedTuple):
    """A fitted calibrator that is not built in, as a model that calls its ``transform``."""

    fitted: Any
    as_column: bool
    """Whether it was given its one column as (n, 1)."""

    def apply(self, backend: Backend, x: Array) -> Array:
        result = self.fitted.transform(backend.export_exact(x[:, None] if self.as_column else x))
        values = backend.widen(ingest(backend, "The calibrator's output", result))
        if tuple(values.shape) not in (tuple(x.shape), (*x.shape, 1)):
            raise ValueError(
                f"The calibrator's transform must return shape {tuple(x.shape)}, found "
                f"{tuple(values.shape)}."
            )
        return backend.xp.reshape(values, x.shape)

    def _describe(self, x: Node) -> Node:
        name = type(self.fitted).__name__
        raise ValueError(f"Only the built-in calibrators can be exported, found {name}.")


def check_segments_are_used(segments: Any, calibrators: Collection[Any]) -> None:
    if segments is not None and calibrators and not any(map(takes_segments, calibrators)):
        names = ", ".join(dict.fromkeys(type(calibrator).__name__ for calibrator in calibrators))
        raise ValueError(f"segments need a SegmentedCalibrator, found {names}. Pass one.")


def is_search(estimator: Any) -> bool:
    """Say whether this is one of scikit-learn's searches, such as ``GridSearchCV``."""
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def weight_keyword(estimator: Any) -> str | None:
    """Return the keyword by which weights reach an estimator, or the last step of a pipeline."""
    pipelines = sys.modules.get("sklearn.pipeline")  # slow to import, and loaded if there is one
    if pipelines and isinstance(estimator, pipelines.Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    if is_search(estimator):  # which hands its keywords on
        return weight_keyword(estimator.estimator)
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _fit_foreign(calibrator: Any, rows: Rows) -> Any:
    be, fitted = rows.backend, clone(calibrator, safe=False)
    extra: dict[str, Any] = {}
    weights = rows.given_weights()
    if weights is not None:
        keyword = None if get_config()["enable_metadata_routing"] else weight_keyword(fitted)
        parameters = inspect.signature(fitted.fit).parameters.values()
        if keyword or any(p.kind is p.VAR_KEYWORD or p.name == "sample_weight" for p in parameters):
            extra[keyword or "sample_weight"] = be.export_exact(weights)
        elif rows.weight_range[0] != rows.weight_range[1]:
            raise ValueError(f"sample_weight was given, but {fitted!r} takes no weights.")
    if rows.groups is not None and has_fit_parameter(fitted, "groups"):
        extra["groups"] = rows.groups
    y = rows.y if rows.n_classes and not rows.is_multilabel else be.widen(rows.y)
    fitted.fit(
        be.export_exact(rows.x[:, None] if rows.was_column else rows.x), be.export_exact(y), **extra
    )
    return fitted


def fit_clone(calibrator: Any, rows: Rows) -> Any:
    """Return a clone of the calibrator, fitted on all the rows."""
    if is_built_in(calibrator):
        return clone(calibrator)._fit_rows(rows)
    return _fit_foreign(calibrator, rows.weighted_only())


def fit_sets(calibrator: Any, sets: TrainingSets, progress: bool | None = None) -> list[Any]:
    """Return a fitted copy of the calibrator for each training set."""
    if is_built_in(calibrator):
        return list(calibrator._fit_sets(sets, progress))
    check_calibrator(calibrator)
    numbers = tracked(range(len(sets)), progress, "folds")
    return [_fit_foreign(calibrator, sets.subset(number)) for number in numbers]


def settings_of(value: Any) -> Any:
    """Return a key that is equal for built-in calibrators that would make the same fit."""
    if not _is_ours(value):
        return value
    return type(value), *((name, settings_of(each)) for name, each in vars(value).items())


def fit_once(calibrator: Any, sets: TrainingSets, wanted: Sequence[int]) -> list[Any]:
    """Return a fitted copy for each wanted set, shared with every equal calibrator."""
    return sets.shared_fits(settings_of(calibrator), partial(fit_sets, calibrator), wanted)


def model_of(fitted: Any, as_column: bool = False) -> Model:
    """Return a fitted calibrator's map from checked scores to probabilities."""
    return fitted._fitted_model() if is_built_in(fitted) else Foreign(fitted, as_column)


def fit_models(calibrator: Any, sets: TrainingSets, progress: bool | None = None) -> list[Model]:
    """Return the calibrator's model for each training set."""
    fitted = fit_sets(calibrator, sets, progress)
    return [model_of(copy, sets.rows.was_column) for copy in fitted]


# For the calibrators that hold other calibrators


def pools_well(calibrator: Any) -> bool:
    """Say whether a calibrator's fit to a summary can replace its fit to the rows."""
    return is_built_in(calibrator) and bool(calibrator._pools_well())


def for_probabilities(member: Any) -> Any:
    """Return the member to use once its wrapper has converted the scores to probabilities."""
    kind = tags_of(member).score_kind
    if kind == "log_probability" and is_built_in(member):
        return member._for_probabilities()
    if kind in ("logit", "log_probability"):
        raise ValueError(
            "A calibrator inside one that converts its scores must take probabilities, found "
            f"{member!r}. To pass the scores on as they are, give the outer one input='logit'."
        )
    return member


def read_calibrator(name: str, value: Any) -> Any:
    if not is_built_in(value):
        raise ValueError(f"{name} must be a calibrator.")
    return value


def _read_calibrators(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or not all(map(is_built_in, value)):
        raise ValueError(f"{name} must be a list of calibrators.")
    if any(member._takes_segments or member._is_multilabel for member in value):
        raise ValueError(f"{name} must hold no calibrator of segments or of several labels.")
    return value


Calibrators = Annotated[list[Any], _read_calibrators]
