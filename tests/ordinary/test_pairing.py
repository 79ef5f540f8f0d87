"""Labels, names and indexes pair as their owner meant, or the call is refused."""

import datetime as dt
import enum
import pickle
import sqlite3
import unicodedata
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import calibre
from calibre import CalibrationMeter, CalibrationWarning, SegmentedCalibrator, log_loss, stream

from ..marks import each_library
from ..oracles import classes, close, overconfident

pl = pytest.importorskip("polars")

LOGITS = np.array([[2.0, 0, 0], [0, 2, 0]])
ONE_HOT = np.eye(3)[[0, 2]]


def metered(y, scores, *weights, **options):
    meter = CalibrationMeter(**options)
    meter.update(y, scores, *weights)
    return pickle.loads(pickle.dumps(meter)).compute().log_loss


def streamed(y, scores, input="probability", **options):
    return log_loss(*stream([(scores, y)], **options)[::-1], input=input)


def flattened(y, scores, input="probability", **options):
    return log_loss(*calibre.as_rows(scores, y, **options)[::-1], input=input)


ENTRY_POINTS = pytest.mark.parametrize("entry_point", [metered, streamed, flattened])


@ENTRY_POINTS
@each_library
def test_one_hot_labels_are_classes_or_are_asked_about(on, entry_point):
    close(entry_point(on(ONE_HOT), on(LOGITS), input="logit", class_axis=1), 1.2395448, 1e-7)
    for labels in (ONE_HOT, 0.9 * ONE_HOT + 0.1 / 3):
        with pytest.raises(ValueError, match=r"one-hot.*class_axis=1"):
            entry_point(on(labels), on(LOGITS), input="logit")
    with pytest.raises(ValueError, match="soft labels"):
        entry_point(on(0.9 * ONE_HOT + 0.1 / 3), on(LOGITS), input="logit", class_axis=1)


@ENTRY_POINTS
def test_one_hot_images_and_their_ignored_pixels(entry_point):
    masks = np.stack([*ONE_HOT, [255] * 3]).T.reshape(1, 3, 3, 1)
    logits = np.stack([*LOGITS, [9, 9, 9]]).T.reshape(1, 3, 3, 1)
    close(
        entry_point(masks, logits, input="logit", class_axis=1, ignore_index=255), 1.2395448, 1e-7
    )


def test_one_batch_of_several_labels_may_happen_to_be_one_hot():
    meter = CalibrationMeter()
    meter.update([[0, 1]], [[0.5, 0.5]])
    meter.update([[1, 1]], [[0.5, 0.5]])
    assert meter.compute().base_rate == 0.75


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_label_columns_pair_by_name(frame):
    scores = frame({"b": [0.8, 0.2], "a": [0.2, 0.8]})
    for names in ("ab", ["y_a", "y_b"], ["A won", "B won"]):
        labels = frame(dict(zip(names, [[0, 1], [1, 0]], strict=True)))
        close(log_loss(labels, scores), -np.log(0.8))
        close(log_loss(labels, scores, average="micro"), -np.log(0.8))
        for entry_point in (metered, streamed, flattened):
            close(entry_point(labels, scores, class_axis=1), -np.log(0.8))


def test_names_that_cannot_pair_are_refused():
    p, y, _ = classes(30, 3)
    with pytest.raises(ValueError, match="do not pair"):
        log_loss(pd.DataFrame(np.eye(3)[y], columns=[*"bax"]), pd.DataFrame(p, columns=[*"abc"]))
    shuffled = pd.DataFrame(p)[[2, 0, 1]]
    close(log_loss(pd.get_dummies(y), shuffled), log_loss(y, p))
    with pytest.raises(ValueError, match="numbered out of order"):
        log_loss(y, shuffled)
    with pytest.raises(ValueError, match="same order"):
        calibre.VectorScaler().fit(pd.DataFrame(p), y).transform(shuffled)
    with pytest.raises(ValueError, match="same order"):
        calibre.VectorScaler().fit(shuffled, pd.get_dummies(y)).transform(pd.DataFrame(p))


X, Y = map(pd.Series, overconfident(30))
ELSEWHERE = Y.set_axis(Y.index[::-1])
FOLDS = pd.Series(np.arange(30) % 3, ELSEWHERE.index)


@pytest.mark.parametrize(
    "call",
    [
        lambda: metered(ELSEWHERE, X),
        lambda: metered(Y, X, calibre.frequency_weights(ELSEWHERE + 1)),
        lambda: streamed(ELSEWHERE, X),
        lambda: flattened(ELSEWHERE, X),
        lambda: calibre.summarize(ELSEWHERE, X),
        lambda: calibre.make_folds(X, Y, cv=FOLDS),
        lambda: calibre.cross_val_calibrate(calibre.PlattCalibrator(), X.values, Y, cv=FOLDS),
        lambda: calibre.compare_calibrators(X, Y, cv=FOLDS),
        lambda: calibre.EnsembleCalibrator(cv=FOLDS).fit(X, Y),
        lambda: calibre.SplineCalibrator(cv=FOLDS).fit(X, Y),
        lambda: calibre.CalibratedClassifier(LogisticRegression(), cv=FOLDS).fit(X.to_frame(), Y),
    ],
)
def test_indexes_that_disagree_are_refused(call):
    with pytest.raises(ValueError, match="same pandas index"):
        call()


class Plan(str, enum.Enum):  # noqa: UP042 - whose text is not its value
    FREE = "free"
    PAID = "paid"


NOON = pd.to_datetime(["2024-03-01 12:00", "2024-03-02 12:00"], utc=True)
SPANS = pd.to_timedelta(["1 days", "90 minutes"])
TOWNS = ["Québec", "Orléans"]
EQUAL = {
    "float32": (np.array([0.1, 0.2]), np.float32([0.1, 0.2])),
    "zone": (NOON, NOON.tz_convert("Asia/Tokyo")),
    "duration": (list(SPANS), SPANS.to_numpy()),
    "python duration": (list(SPANS.to_numpy().astype("m8[m]")), [*SPANS.to_pytimedelta()]),
    "enum": (list(Plan), ["free", "paid"]),
    "decimal": ([Decimal("1.5"), Decimal("2")], [Decimal("1.50"), Decimal("2.00")]),
    "decimal and float": ([Decimal("1.10"), Decimal("2")], [1.1, 2.0]),
    "cut": (pd.cut([1, 15], [0, 10, 20]), pd.cut([1, 15], [0.0, 10.0, 20.0])),
    "accents": (TOWNS, [unicodedata.normalize("NFD", town) for town in TOWNS]),
    "date": ([dt.date(2024, 3, 1), dt.date(2024, 3, 2)], NOON.tz_localize(None).normalize()),
}
WHICH = np.repeat([0, 1], 1000)
EVENTS = np.arange(2000) % 10 < np.where(WHICH, 7, 2)
HALVES = np.full(2000, 0.5)


def repeated(pair):
    return [pair[at] for at in WHICH] if isinstance(pair, list) else pair[WHICH]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("kind", EQUAL)
def test_equal_values_are_one_segment(kind, step, tmp_path):
    fitted, served = EQUAL[kind][::step]
    model = SegmentedCalibrator().fit(HALVES, EVENTS, segments=repeated(fitted))
    calibre.save(model, tmp_path / "model.json")
    for each in (model, calibre.load(tmp_path / "model.json")):
        close(each.transform([0.5, 0.5], segments=served), [0.2, 0.7], 0.005)
    parts = (calibre.summarize(EVENTS, HALVES, segments=repeated(pair)) for pair in EQUAL[kind])
    assert calibre.calibration_table(sum(parts)).count.tolist() == [2000, 2000]


@pytest.mark.parametrize("kind", ["float32", "accents"])
def test_equal_values_match_in_sql_too(kind):
    fitted, served = EQUAL[kind]
    model = SegmentedCalibrator().fit(HALVES, EVENTS, segments={"s": repeated(fitted)})
    query = f"SELECT {calibre.to_sql(model, 'p', dialect='sqlite')} FROM (SELECT 0.5 p, ? s)"
    with closing(sqlite3.connect(":memory:")) as database:
        found = [database.execute(query, [each]).fetchone() for each in np.array(served).tolist()]
    close(np.ravel(found), [0.2, 0.7], 0.005)


def test_one_column_may_spell_an_accent_both_ways():
    towns = [*EQUAL["accents"][0], *EQUAL["accents"][1]]
    assert calibre.calibration_table([0, 1] * 2, [0.5] * 4, segments=towns).count.tolist() == [2, 2]


def test_a_transform_that_matches_few_rows_warns():
    model = SegmentedCalibrator().fit(HALVES, EVENTS, segments=repeated(["1.1", "2.2"]))
    with pytest.warns(CalibrationWarning, match=r"Few rows.*1 of 10.*'1\.10'"):
        found = model.transform([0.5] * 10, segments=["1.1"] + ["1.10"] * 9)
    close(found[:2], [0.2, 0.45], 0.005)


SCORES = np.repeat([0.1, 0.3, 0.7], 100)
LABELS = np.concatenate([np.arange(100) < events for events in (10, 30, 70)])


@pytest.mark.parametrize("types", [(np.float64, np.float32), (np.float32, np.float64)])
def test_a_rounded_copy_of_a_training_score_gets_its_value(on, types):
    fitted, served = (
        np.array(each, kind) for each, kind in zip((SCORES, SCORES[::100]), types, strict=True)
    )
    model = calibre.VennAbersCalibrator().fit(on(fitted, types[0]), LABELS)
    close(on.host(model.transform(on(served, types[1]))), np.array([11, 31, 71]) / 102)
    bounded = calibre.IsotonicCalibrator(out_of_bounds="raise").fit(fitted, LABELS)
    close(bounded.transform(served), [0.1, 0.3, 0.7], 1e-7)


def test_scores_that_differ_by_rounding_alone_keep_their_own_values():
    x = np.repeat(1 - np.array([3e-9, 2e-9, 1e-9]), 100)
    found = calibre.VennAbersCalibrator().fit(x, LABELS).transform(x[::100])
    close(found, np.array([11, 31, 71]) / 102)


@ENTRY_POINTS
def test_padded_one_hot_labels_are_asked_about(entry_point):
    padded = np.vstack([ONE_HOT, [-100] * 3])
    with pytest.raises(ValueError, match="one-hot"):
        entry_point(padded, LOGITS[[0, 1, 1]], input="logit", ignore_index=-100)
    with pytest.raises(ValueError, match="one-hot"):
        log_loss(padded, LOGITS[[0, 1, 1]], input="logit", ignore_index=-100)


@pytest.mark.parametrize("names", [(True, False), (1.0, 0.0), ("p1", "p0")])
def test_class_numbers_beside_columns_out_of_order_are_refused(names):
    with pytest.raises(ValueError, match="out of order"):
        log_loss([1, 0], pd.DataFrame([[0.8, 0.2], [0.2, 0.8]], columns=names))


@pytest.mark.parametrize("pair", [(250000.01, 250000.02), ("true", "TRUE"), ("1.1", "1.10")])
def test_values_that_differ_stay_two_segments(pair):
    parts = (calibre.summarize([0, 1], [0.5, 0.5], segments=[label] * 2) for label in pair)
    assert len(calibre.calibration_table(sum(parts))) == 2
