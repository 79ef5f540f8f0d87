"""to_sql, in SQLite and DuckDB, and in PostgreSQL if CALIBRE_POSTGRES holds a connection string."""

import contextlib
import os
import sqlite3

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre import to_sql

from ..exported import ONE_COLUMN, expected, fitted, segments_for
from ..oracles import close, overconfident

COLUMN = 'raw "score` --'
ENGINES = ["sqlite", "sqlite, ansi", "duckdb", "duckdb, ansi", "duckdb, postgres"]
ENGINES += ["postgres", "postgres, ansi"] if os.environ.get("CALIBRE_POSTGRES") else []


def run(engine, model, x, **options):
    """Return the results for some scores, after checking that NULL gives NULL."""
    name, dialect = engine.split(", ")[0], engine.split(", ")[-1]
    if name == "postgres":
        connection = pytest.importorskip("psycopg").connect(os.environ["CALIBRE_POSTGRES"])
    else:
        connection = (sqlite3 if name == "sqlite" else pytest.importorskip(name)).connect(
            ":memory:"
        )
    rows = list(
        zip(range(len(x) + 1), [*x.tolist(), None], segments_for(len(x) + 1).tolist(), strict=True)
    )
    marks = ", ".join(["(%s, %s, %s)" if name == "postgres" else "(?, ?, ?)"] * len(rows))
    with contextlib.closing(connection):
        connection.execute(
            'CREATE TEMP TABLE t (n INT, "raw ""score` --" FLOAT8, "the segment" TEXT)'
        )
        connection.execute(f"INSERT INTO t VALUES {marks}", [cell for row in rows for cell in row])
        query = f"SELECT {to_sql(model, COLUMN, dialect=dialect, **options)} FROM t ORDER BY n"
        *found, null = (value for (value,) in connection.execute(query).fetchall())
    assert null is None
    return np.array(found, float)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ONE_COLUMN)
def test_values(engine, name):
    model, x = fitted(name)
    x = np.concatenate([x, np.nextafter(x[:300], 1), np.nextafter(x[:300], 0)])
    close(run(engine, model, x), expected(model, x)[0])


@pytest.mark.parametrize("name", ["spline", "venn-abers", "ensemble", "segmented"])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_a_thinned_curve_is_within_its_tolerance(name, tolerance):
    model, x = fitted(name)
    x = np.concatenate([x, np.linspace(0, 1, 2000)])
    close(run("sqlite", model, x, tolerance=tolerance), expected(model, x)[0], tolerance)
    if name == "spline":
        assert len(to_sql(model, "p", tolerance=tolerance)) < len(to_sql(model, "p")) / 10


@pytest.mark.parametrize("engine", ENGINES)
def test_steps_at_the_training_scores_of_a_real_network(engine, data):
    table = pd.read_csv(data / "imagenet_resnext101.csv")
    model = calibre.VennAbersCalibrator().fit(
        table.confidence, table.true_label == table.pred_label
    )
    x = model.calibration_curve_.x
    close(run(engine, model, x), model.transform(x))


@pytest.mark.parametrize(("n_knots", "levels"), [(255, 4), (70_000, 7)])
def test_the_tree_is_balanced_and_shallow_enough_for_any_parser(n_knots, levels):
    grid = np.linspace(0, 1, n_knots)
    words = to_sql(calibre.IsotonicCalibrator().fit(grid, grid**2), "p").replace("(", " ").split()
    steps = [(word == "CASE") - (word.rstrip(")") == "END") for word in words]
    assert np.cumsum(steps).max() == 1 + levels  # the first looks for NULL


def test_refusals():
    for name, options, message in [
        ("temperature", {}, "one column, found TemperatureScaler"),
        ("platt", {"dialect": "oracle"}, "dialect must be"),
        ("platt", {"segments": "device"}, "segments must name the 0"),
        ("segmented", {"segments": "a\0"}, "NUL"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_sql(fitted(name)[0], "p", **options)
    with (
        contextlib.closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(sqlite3.OperationalError),
    ):
        connection.execute("SELECT " + to_sql(fitted("platt")[0], "misspelt", dialect="sqlite"))


def test_a_curve_is_thinned_under_the_corrections_of_segments_too():
    x, y = overconfident(2000)
    model = calibre.SegmentedCalibrator().fit(x, y, segments={"the segment": segments_for(2000)})
    assert len(to_sql(model, "p", tolerance=1e-3)) < len(to_sql(model, "p")) / 4
