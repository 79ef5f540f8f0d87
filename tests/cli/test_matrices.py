"""Several score columns: the multiclass report, ``--multi-label`` and the matrix methods."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import calibre

from ..oracles import close
from .running import applied, refused, run

RNG = np.random.default_rng(0)
NAMES = ["cat", "dog", "eel"]
Z = RNG.normal(0, 2, (400, 3))
CLASS = (Z / 2 + RNG.gumbel(size=Z.shape)).argmax(axis=1)
FLAGS = (RNG.random(Z.shape) < expit(Z / 2)).astype(int)
SCORES = "in.csv --score p_cat p_dog p_eel"
MULTI = f"{SCORES} --label is_eel is_cat is_dog --multi-label"
ADDED = [f"calibrated_p_{name}" for name in NAMES]


def write(scores, flags=FLAGS):
    columns = {f"p_{name}": scores[:, at] for at, name in enumerate(NAMES)}
    columns |= {f"is_{name}": flags[:, at] for at, name in enumerate(NAMES)}
    frame = pd.DataFrame(columns).assign(animal=np.array(NAMES)[CLASS], half=np.arange(400) % 2)
    frame.to_csv("in.csv", index=False)


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_the_multiclass_report_is_added_to_that_of_the_top_label(kind):
    p = softmax(Z, axis=1)
    write(Z if kind == "logit" else p)
    line = f"report {SCORES} --label animal --input {kind} --by half"
    found = json.loads(run(f"{line} --json").out)
    right = Z.argmax(axis=1) == CLASS
    close(found["brier_score"], np.mean((p.max(axis=1) - right) ** 2), 1e-9)
    close(found["multiclass"]["log_loss"], -np.log(p[np.arange(400), CLASS]).mean(), 1e-9)
    close(found["by"]["base_rate"], [right[::2].mean(), right[1::2].mean()], 1e-9)
    assert found["classes"] == NAMES
    text = run(line).out
    assert "over all classes" in text
    assert "class 2 is 'eel'" in text


@pytest.mark.parametrize("method", ["ensemble", "vector", "matrix"])
def test_the_methods_for_logits_lower_the_loss(method):
    write(Z)
    run(f"fit {SCORES} --label animal --method {method} -o model.json")
    values = applied("in.csv")[0][ADDED].to_numpy()
    assert calibre.log_loss(CLASS, values) < calibre.log_loss(CLASS, softmax(Z, axis=1))


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_a_multi_label_report_pairs_the_columns_by_name(kind):
    write(Z if kind == "logit" else expit(Z))
    found = json.loads(run(f"report {MULTI} --input {kind} --json").out)
    close(found["by_label"]["brier_score"], ((expit(Z) - FLAGS) ** 2).mean(axis=0), 1e-9)
    assert found["labels"] == ["is_cat", "is_dog", "is_eel"]
    assert "label 0 is 'is_cat'" in run(f"report {MULTI} --input {kind} --group half").out


@pytest.mark.parametrize("scores", [Z, expit(Z), expit(Z).round(1)])
def test_multi_label_fit_and_apply_never_rescale_rows(scores):
    write(scores)
    assert "warning" not in run(f"fit {MULTI} -o model.json --cv 2 --out-of-fold held.csv").err
    model = calibre.MultiLabelCalibrator()
    held = calibre.cross_val_calibrate(model, scores, FLAGS, cv=2)
    close(pd.read_csv("held.csv")[ADDED].to_numpy(), held, 1e-6)
    expected = model.fit_transform(scores, FLAGS)
    for flags in ("", "--multi-label --score p_eel p_cat p_dog"):
        frame, said = applied(f"in.csv {flags}")
        close(frame[ADDED].to_numpy(), expected, 1e-6)
        assert "warning" not in said


def test_multi_label_arrays_take_a_shared_method():
    np.save("z.npy", Z)
    np.save("y.npy", FLAGS)
    run("fit z.npy --label y.npy --multi-label --method platt -o model.json")
    run("apply model.json z.npy -o out.npy")
    model = calibre.MultiLabelCalibrator(calibre.PlattCalibrator(input="logit"))
    close(np.load("out.npy"), model.fit_transform(Z, FLAGS), 1e-6)


def test_what_does_not_suit_the_layout_is_refused():
    write(expit(Z))
    refused(f"report {MULTI.removesuffix('--multi-label')}", "--multi-label")
    refused(f"report {SCORES} --label animal --multi-label", "found 3 and 1")
    for flag in ("--by half", "--html page.html", "--plot a.png", "--interval", "--ties drop"):
        refused(f"report {MULTI} {flag}", flag.split()[0], "--multi-label")
    write(Z, np.where(np.arange(400)[:, None] == 3, 0.5, FLAGS))
    refused(f"fit {MULTI} -o model.json", "line 5", "0 or 1")
    assert "399 rows" in run(f"fit {MULTI} --drop-missing -o other.json").out
    refused(f"fit {SCORES} --label animal --by half -o model.json", "one score column")
    run(f"fit {SCORES} --label animal --method temperature -o model.json")
    refused("apply model.json in.csv --multi-label -o out.csv", "without --multi-label")


def test_the_page_names_the_classes():
    pytest.importorskip("matplotlib")
    write(Z)
    page = run(f"report {SCORES} --label animal --input logit --by half --html -").out
    assert page.startswith("<!doctype html>")
    assert page.endswith("</html>\n")
    assert "eel" in page
