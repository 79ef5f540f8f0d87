"""Write the pickles, their values and the public surface of the checked-out release.

Run once for each release, as ``python -m tests.saved.freeze FOLDER``. What it wrote for an earlier
release is never written again.
"""

import argparse
import inspect
import json
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import calibre

from ..oracles import classes, overconfident


def objects():
    """Yield a name, an object to pickle, and the input on which to record its values."""
    x, y = overconfident(120)
    x[:3] = 0, 1, 1
    p, labels, logits = classes(90, 3)
    scores = np.array([0, 1e-30, 0.02, 0.3, 0.5, 0.77, 0.999, 1])
    for name, model in {
        "isotonic": calibre.IsotonicCalibrator(enable_diagnostics=True),
        "centered": calibre.CenteredIsotonicCalibrator(),
        "nearly_isotonic": calibre.NearlyIsotonicCalibrator(),
        "relaxed": calibre.RelaxedPAVACalibrator(0.001),
        "spline": calibre.SplineCalibrator(n_knots=2, degree=1),
        "platt": calibre.PlattCalibrator(),
        "platt_logit": calibre.PlattCalibrator(input="logit"),
        "beta": calibre.BetaCalibrator(),
        "venn_abers": calibre.VennAbersCalibrator(),
    }.items():
        yield name, model.fit(x, y), scores
    bounded = calibre.IsotonicCalibrator(out_of_bounds="nan")
    yield "isotonic_bounded", bounded.fit(x[3:], y[3:]), scores
    yield "curve", bounded.calibration_curve_, scores
    yield "temperature", calibre.TemperatureScaler().fit(p, labels), p[:4]
    scaler = calibre.TemperatureScaler(input="logit")
    yield "temperature_logit", scaler.fit(logits, labels), logits[:4]
    for name, member, matrix in [
        ("platt", calibre.PlattCalibrator(), p),
        ("logit", calibre.PlattCalibrator(input="logit"), logits),
        ("isotonic", calibre.IsotonicCalibrator(), p),
        ("foreign", IsotonicRegression(out_of_bounds="clip"), p),
    ]:
        model = calibre.OneVsRestCalibrator(member)
        yield f"one_vs_rest_{name}", model.fit(matrix, labels), matrix[:4]
    for name, estimator, calibrator, targets in [
        ("binary", GaussianNB(), None, labels == 0),
        ("classes", GaussianNB(), None, np.array(list("abc"))[labels]),
        ("margins", LogisticRegression(), calibre.PlattCalibrator(input="logit"), labels),
        ("foreign", GaussianNB(), IsotonicRegression(out_of_bounds="clip"), labels == 0),
    ]:
        model = calibre.CalibratedClassifier(estimator, calibrator)
        yield f"classifier_{name}", model.fit(logits, targets), logits[:4]
    yield "comparison", calibre.compare_calibrators(x, y), scores
    useless = {"flat": calibre.IsotonicCalibrator(y_max=0.01)}
    yield "comparison_kept", calibre.compare_calibrators(x, y, calibrators=useless), scores
    yield "report", calibre.calibration_report(y, x, include_brier_interval=True), scores
    yield "diagram", calibre.corp_reliability(y, x), scores
    yield "bands", calibre.confidence_bands(y, x, n_resamples=20, max_points=5), scores
    yield "interval", calibre.bootstrap_ci(calibre.brier_score, y, x, n_resamples=20), scores


def values(thing, scores):
    """Return what a user can read from an object, as plain Python values."""
    found = {}
    if isinstance(thing, dict):
        found = {**thing, **getattr(thing, "__dict__", {})}
    for name in ("transform", "predict_proba", "predict_interval", "__call__"):
        if hasattr(thing, name):
            found[name] = getattr(thing, name)(scores)
    if hasattr(thing, "to_dict"):
        found["to_dict"] = thing.to_dict()
    if hasattr(thing, "best_calibrator"):
        found["best_calibrator"] = thing.best_calibrator.transform(scores)
    for name, value in getattr(thing, "__dict__", {}).items():
        plain = value is None or isinstance(value, str | int | float | np.ndarray | dict)
        if plain and not name.startswith("_"):
            found[name] = value
    return json.loads(json.dumps(found, default=lambda array: array.tolist()))


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Return the parameters of every public function, class and method, by import path."""
    found = {}
    for name in calibre.__all__:
        thing = getattr(calibre, name)
        home = ".".join(thing.__module__.split(".")[:2])
        public = home if not home.startswith("calibre._") else "calibre"
        if inspect.isclass(thing) and issubclass(thing, Exception):
            continue
        found[f"{public}:{name}"] = _parameters(thing)
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
            ours = str(getattr(value, "__module__", "")).startswith("calibre")
            if ours and inspect.isfunction(value) and not member.startswith("_"):
                found[f"{public}:{name}.{member}"] = _parameters(value)
    return found


def flags():
    """Return each command's arguments, with what they take and their defaults."""
    from calibre._cli.arguments import parse

    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse_args:
        parse([])
    parser = parse_args.call_args.args[0]
    commands = next(action for action in parser._actions if action.dest == "command").choices
    return {
        command: {
            flag: {
                "nargs": action.nargs,
                "required": action.required,
                "default": repr(action.default),
                "choices": action.choices and list(action.choices),
            }
            for action in arguments._actions
            for flag in action.option_strings or [action.dest]
        }
        for command, arguments in commands.items()
    }


def _one_a_line(entries):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main(folder):
    folder.mkdir(parents=True)
    expected = {}
    for name, thing, scores in objects():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=4))
        expected[name] = {"scores": scores.tolist(), "values": values(thing, scores)}
    (folder / "expected.json").write_text(_one_a_line(expected))
    (folder / "signatures.json").write_text(_one_a_line(signatures()))
    (folder / "flags.json").write_text(_one_a_line(flags()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
