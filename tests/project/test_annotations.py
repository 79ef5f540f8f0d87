"""The public annotations say something, and say what is so."""

import inspect
from typing import Any, get_type_hints

import pytest

import calibre
from calibre import _types
from tools import public

from .. import typed_usage

Y, P = [0, 1, 0, 1], [0.1, 0.2, 0.2, 0.4]


def test_at_most_ten_public_parameters_are_bare_any():
    bare = []
    for name, thing in public.objects():
        if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
            continue
        for parameter in inspect.signature(thing).parameters.values():
            says_nothing = parameter.annotation in (Any, Any | None, "Any", parameter.empty)
            if says_nothing and parameter.name not in ("self", "cls"):
                bare.append(f"{name}({parameter.name})")
    assert len(bare) <= 10, bare


def test_the_calls_that_mypy_accepts_run():
    assert typed_usage.use() is None


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (_types.Decomposition, lambda: calibre.score_decomposition(Y, P)),
        (
            _types.BinDetails,
            lambda: calibre.root_mean_squared_calibration_error(Y, P, return_details=True),
        ),
        (_types.UniqueCounts, lambda: calibre.unique_value_counts(P, original_predictions=P)),
        (
            _types.Correlations,
            lambda: calibre.correlation_metrics(Y, P, input_scores=P, original_predictions=P),
        ),
        (_types.PlateauReport, lambda: calibre.run_plateau_diagnostics(P, P)),
        (_types.Plateau, lambda: calibre.run_plateau_diagnostics(P, P)["plateaus"][0]),
    ],
)
def test_results_are_plain_dicts_with_the_declared_keys(kind, call):
    result = call()
    assert type(result) is dict
    assert set(result) == set(get_type_hints(kind))
