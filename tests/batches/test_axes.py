"""Scores with extra axes."""

import numpy as np
import pytest

import calibre
from calibre import as_rows
from calibre.backends import _layout

from ..oracles import classes, close, overconfident


def test_rows_keep_their_library_and_dtype(on):
    _, y, logits = classes(24, 3)
    y[5] = -100
    scores = logits.astype(np.float32).reshape(2, 3, 4, 3).transpose(0, 3, 1, 2)
    for labels in (y.reshape(2, 3, 4), on(y.reshape(2, 1, 3, 4))):
        x, kept = as_rows(on(scores), labels, class_axis=1, ignore_index=-100)
        close(on.host(x, np.float32), np.delete(logits, 5, axis=0), 1e-6)
        close(calibre.to_device(kept, "cpu"), np.delete(y, 5))


def test_an_ignored_value_beyond_the_labels_dtype_drops_nothing():
    labels = np.array([156, 0], np.uint8)
    assert as_rows(np.zeros((2, 200)), labels, ignore_index=-100)[1].tolist() == [156, 0]


@pytest.mark.parametrize(
    ("shape", "label_shape", "axis", "message"),
    [
        ((2, 3, 4), (2, 4), None, "name it with class_axis"),
        ((2, 3, 4), (2, 4), 2, r"must have shape \(2, 3\)"),
        ((2, 3, 4), (2, 4), 3, "at most 2"),
        ((2, 3), (3, 2), None, "one shape"),
    ],
)
def test_shapes_that_do_not_pair(shape, label_shape, axis, message):
    with pytest.raises(ValueError, match=message):
        as_rows(np.zeros(shape), np.zeros(label_shape), class_axis=axis)


@pytest.mark.parametrize("slab", [7, 10**6])
def test_transform_keeps_the_shape(on, monkeypatch, slab):
    monkeypatch.setattr(_layout, "_SLAB_VALUES", slab)
    _, y, logits = classes(24, 3)
    scaler = calibre.TemperatureScaler(input="logit").fit(logits, y)

    def arranged(rows):
        return rows.reshape(2, 3, 4, 3).transpose(0, 3, 1, 2)

    found = scaler.transform(on(arranged(logits)), class_axis=1, dtype="float32")
    close(on.host(found, np.float32), arranged(scaler.transform(logits)), 1e-7)
    x, labels = overconfident(24)
    model = calibre.IsotonicCalibrator().fit(x, labels)
    close(on.host(model.transform(on(x.reshape(2, 3, 4)))), model.transform(x).reshape(2, 3, 4))
    with pytest.raises(ValueError, match="class_axis"):
        scaler.transform(on(arranged(logits)))
    with pytest.raises(ValueError, match="one score an element"):
        model.transform(on(x.reshape(2, 3, 4)), class_axis=1)
    with pytest.raises(ValueError, match="float type"):
        model.transform(on(x), dtype="int8")


def test_a_half_precision_tensor_stays_so():
    torch = pytest.importorskip("torch")
    _, y, logits = classes(24, 3)
    scaler = calibre.TemperatureScaler(input="logit").fit(logits, y)
    tensor = torch.from_numpy(logits).reshape(2, 12, 3).bfloat16()
    found = scaler.transform(tensor, class_axis=-1, dtype=torch.bfloat16)
    assert (
        found.dtype == as_rows(tensor, y.reshape(2, 12), class_axis=-1)[0].dtype == torch.bfloat16
    )
    close(found.double(), (tensor.double() / scaler.temperature_).softmax(-1), 4e-3)
