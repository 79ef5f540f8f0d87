"""Calibrators and the wrapper inside scikit-learn's searches, routers and transformers."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import calibre
from calibre import CalibratedClassifier, IsotonicCalibrator, PlattCalibrator, SegmentedCalibrator

from ..oracles import close

pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
Z = RNG.normal(size=600)
SHOP = RNG.integers(0, 3, 600)
Y = RNG.random(600) < expit(Z + np.array([-1.0, 2.0, -1.0])[SHOP])
X = np.column_stack([Z, SHOP])
COLUMNS = {"z": Z, "shop": np.array(["a", "b", "c"])[SHOP], "age": RNG.integers(18, 80, 600)}
WEIGHTS = RNG.uniform(0.5, 2, 600)
GROUPS = np.arange(600) // 20


def blind():
    """Return a model that reads the column z alone."""
    return make_pipeline(make_column_transformer(("passthrough", ["z"])), LogisticRegression())


def by_shop(estimator, key, **options):
    return CalibratedClassifier(estimator, cv=2, segment_columns=[key], **options)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("key", ["shop", 1, -2])
def test_columns_of_a_frame_are_the_segments_in_any_order(frame, key):
    table, shops = frame(COLUMNS), COLUMNS["shop"]
    apart = CalibratedClassifier(blind(), SegmentedCalibrator(PlattCalibrator()), cv=2)
    expected = apart.fit(table, Y, segments=shops).predict_proba(table, segments=shops)
    served = pickle.loads(pickle.dumps(by_shop(blind(), key).fit(table, Y)))
    close(served.predict_proba(table), expected)
    close(served.predict_proba(table[["shop", "age", "z"]][:1]), expected[:1])


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_array])
def test_columns_of_an_array_are_the_segments(form):
    p = by_shop(LogisticRegression(), 1).fit(form(X), Y).predict_proba(form(X))[:, 1]
    close(np.bincount(SHOP, p - Y) / np.bincount(SHOP), 0, 0.03)


def test_a_fit_by_name_serves_arrays():
    table = pd.DataFrame(X, columns=["z", "shop"])
    model = by_shop(LogisticRegression(), "shop").fit(table, Y)
    with pytest.warns(UserWarning, match="valid feature names"):
        close(model.predict_proba(X), model.predict_proba(table))


def test_a_column_may_be_declared():
    ages = partial(calibre.numeric_segments, bins=[30, 65])
    declared = {"shop": calibre.categorical_segments, "age": ages}
    table = pd.DataFrame(COLUMNS)
    model = CalibratedClassifier(blind(), cv=2, segment_columns=declared).fit(table, Y)
    assert model.calibrator_.bin_edges_ == [None, (30, 65)]
    assert model.score(table, Y) > 0.75


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_finds_the_segments_that_matter(routing):
    grid = {"segment_columns": [None, ["shop"]]}
    search = GridSearchCV(
        CalibratedClassifier(blind(), cv=2), grid, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    with config_context(enable_metadata_routing=routing):
        search.fit(pd.DataFrame(COLUMNS), Y)
    assert search.best_params_ == {"segment_columns": ["shop"]}


@pytest.mark.parametrize(
    ("columns", "table", "segments", "message"),
    [
        (None, X, None, "found none.*segment_columns"),
        ([1], X, SHOP, "found two sets"),
        ([], X, None, "at least one column"),
        ([2], X, None, "columns of X, found 2"),
        (["shop"], X, None, "columns of X, found 'shop'"),
        (["store"], pd.DataFrame(COLUMNS), None, "columns of X, found 'store'"),
        (["store"], pl.DataFrame(COLUMNS), None, "columns of X, found 'store'"),
    ],
)
def test_segments_that_cannot_be_found(columns, table, segments, message):
    model = CalibratedClassifier(blind(), SegmentedCalibrator(), segment_columns=columns)
    with pytest.raises(ValueError, match=message):
        model.fit(table, Y, segments=segments)


def test_a_wrapper_pickled_without_segment_columns_opens():
    model = CalibratedClassifier(LogisticRegression(), SegmentedCalibrator(PlattCalibrator()), cv=2)
    expected = model.fit(X, Y, segments=SHOP).predict_proba(X, segments=SHOP)
    del model.segment_columns, model._names
    opened = pickle.loads(pickle.dumps(model))
    close(opened.predict_proba(X, segments=SHOP), expected)
    assert opened.get_params()["segment_columns"] is None


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize(("cv", "name"), [(3, "groups"), (None, "groups"), (None, "patient")])
def test_routing_brings_groups_and_weights(cv, name, in_pipeline):
    train, test = np.arange(400), np.arange(400, 600)
    plain = CalibratedClassifier(LogisticRegression(), cv=cv or GroupKFold(3))
    plain.fit(X[train], Y[train], WEIGHTS[train], GROUPS[train])
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegression().set_fit_request(sample_weight=True)
        model = CalibratedClassifier(inner, cv=cv or GroupKFold(3).set_split_request(groups=name))
        model.set_score_request(sample_weight=True)
        if in_pipeline:
            same = StandardScaler(with_mean=False, with_std=False)
            model = make_pipeline(same.set_fit_request(sample_weight=False), model)
        given = {name: GROUPS, "sample_weight": WEIGHTS}
        found = cross_validate(model, X, Y, cv=[(train, test)], params=given, return_estimator=True)
    close(found["estimator"][0].predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("keyword", ["sample_weights", "group", "segments"])
def test_a_keyword_that_nothing_takes_is_refused(keyword, routing):
    model = CalibratedClassifier(FrozenEstimator(LogisticRegression().fit(X, Y)))
    with config_context(enable_metadata_routing=routing), pytest.raises(TypeError, match=keyword):
        model.fit(X, Y, **{keyword: SHOP})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_calibrator_in_a_column_transformer(frame, output):
    table = frame({"p": expit(Z), "low": expit(-Z), "z": Z})
    steps = make_column_transformer(
        (IsotonicCalibrator(), ["p"]),
        (FrozenEstimator(PlattCalibrator(input="logit").fit(Z, Y)), ["z"]),
        (calibre.TemperatureScaler(), ["low", "p"]),
    ).set_output(transform=output)
    found = np.asarray(steps.fit_transform(table, Y))
    close(found[:, 0], IsotonicCalibrator().fit_transform(expit(Z), Y))
    close(np.asarray(steps.transform(table)), found)
    assert found.shape[1] == len(steps.get_feature_names_out()) == 4


def test_a_union_of_calibrators_feeds_a_model():
    union = make_union(IsotonicCalibrator(), PlattCalibrator())
    model = make_pipeline(union, LogisticRegression()).fit(expit(Z)[:, None].tolist(), Y)
    assert model[-1].n_features_in_ == 2


def test_transform_keeps_a_column_and_predict_flattens_it(on):
    model, column = PlattCalibrator(input="logit").fit(Z, Y), on(Z[:, None])
    assert tuple(model.transform(column).shape) == (600, 1)
    assert tuple(model.predict(column).shape) == (600,)
    close(on.host(model.transform(column))[:, 0], model.transform(Z))
