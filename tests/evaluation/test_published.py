"""Published figures, and other implementations' answers, on real and reference data."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import calibre

from .. import oracles
from ..oracles import close


def cases(data, name):
    return json.loads((data / "reference" / f"{name}.json").read_text())["cases"].values()


def parts(on, y, p, **options):
    return list(calibre.score_decomposition(on(y), on(p), **options).values())


def test_niamey(on, data):
    table = pd.read_csv(data / "niamey_2016.csv")
    published = {
        "ENS": [0.066, 0.044, 0.244],
        "EPC": [0.022, 0.032, 0.244],
        "EMOS": [0.018, 0.030, 0.244],
        "Logistic": [0.017, 0.056, 0.244],
    }
    for name, expected in published.items():
        close(parts(on, table.obs, table[name])[1:], expected, 5e-4)


def test_solar_flares(on, data):
    table = pd.read_csv(data / "solar_flares_c1.csv")

    def misclassification(y, p):
        y, p = on.host(y), on.host(p)
        return np.where(p == 0.5, 0.5, (p > 0.5) != y)

    published = {
        "NOAA": [0.144, 0.006, 0.073, 0.449, 0.027, 0.191, 0.205, 0.004, 0.102],
        "SIDC": [0.172, 0.014, 0.053, 0.515, 0.036, 0.135, 0.263, 0.038, 0.078],
        "ASSA": [0.184, 0.007, 0.035, np.inf, np.inf, 0.085, 0.273, 0.006, 0.036],
        "MCSTAT": [0.193, 0.034, 0.052, 0.587, 0.101, 0.128, 0.275, 0.042, 0.071],
    }
    for name, expected in published.items():
        scores = ("brier", "log", misclassification)
        found = np.array([parts(on, table.y, table[name], score=s, eps=0) for s in scores])
        close(found[:, :3].ravel(), expected, 5e-4)
        close(found[:, 3], [0.211, 0.614, 0.303], 5e-4)


def test_r_isotonic(on, data):
    for case in cases(data, "pava_reference"):
        x, y, w = (on(np.atleast_1d(case[key]), float) for key in "xyw")
        centered = calibre.CenteredIsotonicCalibrator(clip_output=False).fit(x, y, w)
        close(centered.transform(case["cir_x"]), case["cir"])
        if np.unique(case["x"]).size == np.size(case["x"]):
            close(
                on.host(calibre.IsotonicCalibrator().fit_transform(x, y, w)), case["gpava_weighted"]
            )


def test_r_corp(on, data):
    for case in cases(data, "corp_reference"):
        y, p = on(case["y"]), on(case["x"])
        close(np.sort(on.host(calibre.corp_reliability(y, p)(p))), np.sort(case["cep_pav"]))
        for name, value in calibre.score_decomposition(y, p).items():
            close(value, case["brier"][name][0])


def test_r_nearly_isotonic(on, data):
    for case in cases(data, "neariso_reference"):
        for solution in case["solutions"].values():
            fit = calibre.NearlyIsotonicCalibrator(
                lam=solution["lambda_paper"][0], clip_output=False
            )
            found = fit.fit_transform(on(range(len(case["y"]))), on(case["y"]))
            close(on.host(found), solution["beta"])


def test_saturated_network_output(on, data):
    table = pd.read_csv(data / "imagenet_resnext101.csv")
    found = parts(on, table.true_label == table.pred_label, table.confidence.astype(np.float32))
    close(found, [0.123045, 0.010330, 0.051365, 0.164081], 1e-6)


def test_folds_by_game(data):
    table = pd.read_csv(data / "march_madness_in_game.csv")
    x, y, iso = table.prob1, table.prob1_outcome, calibre.IsotonicCalibrator()
    by_game = calibre.cross_val_calibrate(iso, x, y, groups=table.game)
    folds = GroupKFold(5, shuffle=True, random_state=0).split(x, y, table.game)
    close(by_game, oracles.out_of_fold(oracles.isotonic, x.to_numpy(), y.to_numpy(), None, folds))
    by_row = calibre.cross_val_calibrate(iso, x, y)
    # Shuffled rows leak each game's outcome, and show a gain that is not there.
    assert (
        calibre.brier_score(y, by_row) < calibre.brier_score(y, x) < calibre.brier_score(y, by_game)
    )


@pytest.mark.parametrize(
    ("calibrator", "oracle"),
    [
        (calibre.IsotonicCalibrator(), oracles.isotonic),
        (calibre.CenteredIsotonicCalibrator(), oracles.centered),
    ],
)
def test_forward_folds(on, data, calibrator, oracle):
    table = pd.read_csv(data / "nba_games.csv")
    x, y, cv = table.prob1.to_numpy(), table.prob1_outcome.to_numpy(), TimeSeriesSplit(4)
    found = calibre.cross_val_calibrate(calibrator, on(x), on(y), cv=cv, uncovered="nan")
    close(on.host(found), oracles.out_of_fold(oracle, x, y, None, cv.split(x)))
