"""What each command prints and saves."""

import ast
import json
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import calibre
from calibre._cli import main
from calibre._cli.arguments import METHODS

from ..oracles import classes, close
from ..processes import python
from .running import CLEAN, COLUMNS, FIT, FRAME, P, Y, put, refused, run, spelt


@pytest.mark.filterwarnings("ignore:The data are too few")
def test_report_and_compare_print_the_librarys_results():
    FRAME.assign(w=1 + Y).to_parquet("in.parquet")
    options = {
        "sample_weight": calibre.sampling_weights(1 + Y),
        "groups": FRAME.id,
        "random_state": 3,
    }
    for name in ("in.parquet", "w.csv"):
        put(spelt(w=1 + Y), "w.csv")
        flags = f"{name} {COLUMNS} --weight w --weight-kind sampling --group id --seed 3 --json"
        expected = calibre.calibration_report(Y, P, include_brier_interval=True, **options)
        assert json.loads(run(f"report {flags}").out) == expected.to_dict()
    expected = calibre.compare_calibrators(P, Y, cv=3, **options)
    assert json.loads(run(f"compare {flags} --cv 3").out) == expected.to_dict()
    assert "Brier score" in run(f"report in.csv {COLUMNS} --plot out.png").out
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("method", ["isotonic", "centered"])
def test_direct_fits_save_what_the_estimators_would(method):
    put(spelt(w=np.arange(60) % 3))
    line = f"fit in.csv {COLUMNS} --weight w --method {method}"
    run(f"{line} -o direct.json")
    run(f"{line} -o estimator.json --out-of-fold out.csv")
    assert json.loads(Path("direct.json").read_text()) == json.loads(
        Path("estimator.json").read_text()
    )


def test_forward_folds_follow_the_dates_not_the_rows():
    from sklearn.model_selection import TimeSeriesSplit

    put(FRAME[::-1].to_csv(index=False))
    assert "earliest 15 rows" in run(f"{FIT} --time day --cv 3 --out-of-fold out.csv").err
    expected = calibre.cross_val_calibrate(
        calibre.IsotonicCalibrator(), P, Y, cv=TimeSeriesSplit(3), uncovered="nan"
    )
    close(pd.read_csv("out.csv").calibrated[::-1], expected)
    assert "warning" not in run(f"fit in.csv {COLUMNS} --time day --method spline -o s.json").err


def test_mistakes():
    refused(FIT.replace("in.csv", "absent.csv"), "absent.csv", "No such file")
    refused(FIT.replace("model.json", "no/model.json"), "no folder")
    refused(f"{FIT} --device tpu", "device must be")
    refused(FIT.replace("model.json", "in.csv --force"), "is an input")
    refused("apply in.csv in.csv --score score -o out.csv", "Cannot load")
    run(FIT)
    refused(FIT, "--force")
    run("apply model.json in.csv --score score -o in.csv --force")
    refused("apply model.json in.csv --score score -o out.csv", "already has", "--column")
    put(spelt(score=100 * P))
    refused(f"report in.csv {COLUMNS}", "--percent")
    refused("apply model.json in.csv --score score -o out.csv", "--percent")
    refused("apply model.json in.csv --score score -o out.xlsx", "Cannot write .xlsx")
    found = json.loads(run(f"report in.csv {COLUMNS} --percent --json").out)
    close(found["brier_score"], calibre.brier_score(Y, P))
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "in.csv"])


def test_help_loads_no_library_and_a_missing_extra_is_named(tmp_path):
    code = f"""
from calibre._cli import main
try:
    main(["fit", "--help"])
except SystemExit:
    print("numpy" in sys.modules)
sys.stderr = sys.stdout
main(["report", "{tmp_path}/in.csv", "--score", "score", "--label", "label"])
"""
    assert python(code, absent=("pyarrow",)).endswith(
        "False\nerror: No module named 'pyarrow'. Run pip install chardet openpyxl pyarrow "
        "python-dateutil.\n"
    )


def test_real_files(data):
    found = json.loads(run(f"report {data}/solar_flares_c1.csv --score noaa --label y --json").out)
    close([found["brier_score"], found["log_loss"]], [0.144, 0.449], 5e-4)


def test_the_real_layouts(data):
    flags = "--score confidence --label true_label --predicted pred_label --json"
    found = json.loads(run(f"report {data}/imagenet_resnext101.csv {flags}").out)
    close([found["base_rate"], found["brier_score"]], [0.79312, 0.123045], 1e-6)
    found = json.loads(
        run(f"report {data}/cifar10_probs.npy --label {data}/cifar10_labels.npy --json").out
    )
    close([found["base_rate"], found["brier_score"]], [0.9294, 0.050687], 1e-6)


def test_what_was_understood_is_said_on_standard_error():
    put(spelt(score=(100 * P).round(2), label=np.where(Y, "Won", "Lost"), w=2.5))
    printed = run(f"report in.csv {COLUMNS} --percent --positive won --weight w --json")
    assert json.loads(printed.out)["n_observations"] == 60
    assert printed.err.splitlines() == [
        f"note: Scores: 'score', taken for probabilities, divided by 100, from {P.min():.4g} to "
        f"{P.max():.4g}.",
        f"note: Labels: 'label'. The score is the chance of 'Won' ({Y.sum()}), against 'Lost' "
        f"({60 - Y.sum()}).",
        "note: Weights: 'w', taken for importances: each row is one observation. "
        "--weight-kind says otherwise.",
    ]


def test_weight_kinds():
    put(spelt(w=1 + 4 * Y, half=0.5))
    line = f"report in.csv {COLUMNS} --weight w --interval --json"
    for kind, count in (("frequency", 60 + 4 * Y.sum()), ("sampling", 60)):
        printed = run(f"{line} --weight-kind {kind}")
        assert (json.loads(printed.out)["n_observations"], "warning" in printed.err) == (
            count,
            False,
        )
    assert "bands" not in run(f"{line} --weight-kind sampling --plot out.png").err
    said = run(line).err
    assert "--weight-kind" in said
    assert "_weights" not in said
    refused(f"report in.csv {COLUMNS} --weight half --weight-kind frequency", "0.5", "sampling")
    refused(f"report in.csv {COLUMNS} --weight-kind frequency", "needs --weight")


def test_logits_are_reported_through_their_sigmoid():
    put(spelt(score=(z := logit(P.clip(0.01, 0.99)))))
    refused(f"report in.csv {COLUMNS}", "--input logit")
    found = json.loads(run(f"report in.csv {COLUMNS} --input logit --json").out)
    close(found["brier_score"], calibre.brier_score(Y, expit(z)))
    refused(f"{FIT} --input probability", "needs scores in [0, 1]")


def test_input_overrules_the_range():
    run(f"fit in.csv {COLUMNS} --method platt --input logit -o model.json")
    expected = calibre.PlattCalibrator(input="logit").fit(P, Y)
    close(calibre.load("model.json").transform(P), expected.transform(P))
    found = json.loads(run(f"compare in.csv {COLUMNS} --input logit --cv 2 --json").out)
    assert found == calibre.compare_calibrators(P, Y, cv=2, input="logit").to_dict()


def test_advice_names_flags_that_exist_and_work():
    p, y, _ = classes(300, 3)
    line = "fit in.npz --score p --label y --method temperature -o model.json --force"
    np.savez("in.npz", p=100 * np.log(p), y=y)
    assert "Raise --max-log-temperature" in run(f"{line} --max-log-temperature 3").err
    assert "warning" not in run(line).err
    assert calibre.load("model.json").temperature_ > 50
    p[0], y[0] = [1, 0, 0], 1
    np.savez("in.npz", p=p, y=y)
    assert "left out" in run(f"{line} --smoothing 0").err
    assert "warning" not in run(line).err
    expected = calibre.TemperatureScaler(smoothing="auto").fit_transform(p, y)
    close(calibre.load("model.json").transform(p), expected)
    assert "temperature" in run("compare in.npz --score p --label y --cv 2 --smoothing 0.01").out
    refused(f"{FIT} --force --smoothing auto", "--smoothing does not apply to --method isotonic")


@pytest.mark.parametrize("name", ["in.csv", "-", "i*.csv"])
@pytest.mark.parametrize("flags", [COLUMNS, f"{COLUMNS} --positive 1"])
def test_the_file_may_follow_a_label(flags, name):
    expected = run(f"report in.csv {flags} --json").out
    assert run(f"report {flags} {name} --json", stdin=CLEAN.encode()).out == expected


def test_a_file_after_the_scores_gets_advice(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["report", "--label", "label", "--score", "score", "in.csv"])
    assert "put it before the flags" in capsys.readouterr().err


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", ["one", "matrix"])
def test_every_method_fits_and_applies(method, score):
    p, y, _ = classes(150, 3)
    np.savez(
        "in.npz", matrix=p, one=p[:, 0], y=y if score == "matrix" else y == 0, t=np.arange(150)
    )
    line = f"fit in.npz --score {score} --label y --time t --cv 2 --method {method} -o model.json"
    if score == "one" and method in ("temperature", "vector", "matrix"):
        refused(line, "needs a score column for each class")
        return
    assert "JSON cannot hold" not in run(line).err
    run(f"apply model.json in.npz --score {score} -o out.npy")
    expected = calibre.load("model.json").transform(p if score == "matrix" else p[:, 0])
    close(np.load("out.npy"), expected)


@pytest.mark.parametrize("flags", ["--score one --label won --by t", "--score p --label y"])
def test_a_setting_leaves_the_other_candidates_of_a_comparison_as_they_are(flags):
    p, y, _ = classes(150, 3)
    np.savez("in.npz", p=p, one=p[:, 0], y=y, won=y == 0, t=np.arange(150) % 2, day=np.arange(150))
    # With a number of folds, only the default candidates share their inner searches' folds.
    line = f"compare in.npz {flags} --time day --json"
    usual, smoothed = (
        json.loads(run(f"{line} {x}").out)["scores"] for x in ("", "--smoothing 0.1")
    )
    assert set(smoothed) == set(usual)
    changed = {name.removesuffix("_by_class") for name in usual if usual[name] != smoothed[name]}
    assert changed <= {"platt", "beta", "temperature", "vector", "matrix"}


@pytest.mark.parametrize(
    "scores", [P, np.r_[-0.1, 1.1, P[2:]], 1.2 * P - 0.1, P - 0.5, np.log(P), np.log(P) - 9]
)
def test_the_kind_of_the_scores_is_guessed_as_the_library_guesses_it(scores):
    put(spelt(score=scores))
    run(FIT)
    only = {"isotonic": calibre.IsotonicCalibrator()}
    expected = calibre.compare_calibrators(scores, Y, calibrators=only, cv=2).score_kind
    assert json.loads(Path("model.json").read_text())["inputs"]["kind"] == expected


SOURCES = sorted(Path(calibre.__file__).parent.glob("_cli/**/*.py"))


def imported_names(path):
    """Yield the full dotted name of all that a file imports."""
    package = ".".join(path.relative_to(Path(calibre.__file__).parents[1]).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_the_command_line_imports_only_public_names_of_the_library():
    helpers = "calibre._cli.", "calibre._utils.", "calibre._bench."
    names = {name for path in SOURCES for name in imported_names(path)}
    others = {
        name for name in names if name.startswith("calibre.") and not name.startswith(helpers)
    }
    assert others == {"calibre.__version__", "calibre.exceptions.TooFewRowsError"}


def test_the_command_line_touches_no_private_attribute():
    of_named_tuples = {"_asdict", "_fields", "_replace"}
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value)
                is_private = node.attr.startswith("_") and node.attr not in of_named_tuples
                assert owner == "self" or not is_private, (path, node.attr)
                assert owner != "calibre" or node.attr in calibre.__all__, (path, node.attr)
