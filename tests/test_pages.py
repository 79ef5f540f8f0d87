"""The HTML report."""

import base64
import re
from html.parser import HTMLParser
from pathlib import PurePosixPath

import numpy as np
import pytest

import calibre
from calibre import html_report
from calibre.pages import _about

from .marks import each_library
from .oracles import classes, overconfident

NAMES = ["<b>bold</b>", "$x_$", "<script>alert(1)</script>"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@each_library
def test_a_page_has_every_part_and_names_stay_text(on, tmp_path):
    x, y = overconfident(600)
    after = calibre.cross_val_calibrate(calibre.PlattCalibrator(), x, y)
    by = np.resize(NAMES, 600)
    html_report(
        y, on(x), tmp_path / "page.html", calibrated=on(after), segments=by, title="<i>Q1</i>"
    )
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "link", "b", "i", "a"}
    for words in (
        "Before: The forecasts are too extreme",
        "After: No mis",
        "area under the ROC curve",
        "<i>Q1</i>",
        *NAMES,
    ):
        assert words in page.text
    assert len(page.sources) == 5
    for source in page.sources:
        kind, content = source.split(",")
        assert kind == "data:image/svg+xml;base64"
        assert not re.search(rb"<script|<image", base64.b64decode(content))


def test_a_matrix_of_logits_gets_the_multiclass_report(tmp_path):
    _, y, logits = classes(900, 3)
    html_report(y, logits, tmp_path / "page.html", input="logit", class_names=NAMES, segments=y)
    page = Page(tmp_path / "page.html")
    assert all(words in page.text for words in ("overconfident", "accuracy", *NAMES))
    assert "script" not in page.tags


@pytest.mark.parametrize("kind", [calibre.frequency_weights, calibre.sampling_weights])
def test_weights_and_groups(tmp_path, kind):
    x, y = overconfident(600)
    w, groups = kind(1 + np.arange(600) % 3), np.arange(600) // 4
    html_report(y, x, tmp_path / "page.html", sample_weight=w)
    assert ("1,200" if kind is calibre.frequency_weights else "600") in Page(
        tmp_path / "page.html"
    ).text
    html_report(y, x, tmp_path / "page.html", sample_weight=w, groups=groups)
    assert "too extreme (overconfident)" in Page(tmp_path / "page.html").text


def test_bad_input_leaves_the_old_page(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    p, y, _ = classes(50, 2)
    with pytest.raises(ValueError, match="shape of y_pred"):
        html_report(y, p[:, 1], path, calibrated=p)
    assert path.read_text() == "old"


def test_the_page_gives_each_score_before_and_after_and_stays_small(tmp_path):
    p, y = overconfident(20_000)
    after = calibre.PlattCalibrator().fit_transform(p, y)
    calibre.html_report(
        y, p, tmp_path / "a.html", calibrated=after, segments=np.arange(p.size) % 1500
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    for words, score in [("loss goes", calibre.log_loss), ("score", calibre.brier_score)]:
        assert f"{words} from {score(y, p):.4f} to {score(y, after):.4f}" in page
    assert len(page) < 1e6


def test_a_page_says_what_it_is_of(tmp_path):
    p, y = overconfident(1200)
    platt = calibre.PlattCalibrator(y_min=0.01).fit(p, y)
    by = {NAMES[0]: np.arange(1200) % 2, "year": np.arange(1200) % 3}
    options = {"calibrator": platt, "source": tmp_path / "<i>.csv", "segments": by}
    html_report(y, p, tmp_path / "page.html", grades=[0.5], **options)
    page = Page(tmp_path / "page.html")
    gini = 2 * calibre.validation_statistics(y, p).auc - 1
    main, appendix = page.text.split("Appendix")
    for words in (
        "File<i>.csvRows1,200CalibratorPlattCalibrator(",
        "y_min=0.01",
        f"slope_ = {platt.slope_:.6g}",
        f"calibre-xp {calibre.__version__}",
        f"Gini (2 AUC - 1){gini:.4f}",
        *(f"By {name}Calibration" for name in ("grade", *by)),
    ):
        assert words in main
    assert "sweep error" in appendix
    assert "sweep error" not in main
    assert not page.tags & {"b", "i"}


@pytest.mark.parametrize(
    "source",
    [
        "/home/secret/loans",
        r"C:\Users\secret\loans",
        "postgres://ann:secret@host/loans?password=secret/secret",
        "postgres://ann:se/cr@t@host/loans",
        "https://ann:secret?secret@loans",
        "https://host/loans#token=secret",
        "jdbc:sqlserver://loans;user=a@b;password=secret",
        "host=loans password=secret",
        PurePosixPath("https://host/loans?token=secret"),
        PurePosixPath("/home/secret a=1/loans"),
    ],
)
def test_a_page_leaks_no_folder_password_or_query(source):
    assert re.match("<dt>File</dt><dd>(host=)?loans</dd>", _about(source, 1, None))
