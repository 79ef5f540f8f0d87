"""to_onnx, in onnxruntime."""

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre import to_onnx

from ..exported import MATRIX, ONE_COLUMN, expected, fitted, run_onnx
from ..oracles import close
from ..processes import python

onnx = pytest.importorskip("onnx")


@pytest.mark.parametrize("name", [*ONE_COLUMN, *MATRIX])
def test_values(name):
    model, x = fitted(name)
    values, more = expected(model, x)
    found = run_onnx(to_onnx(model), x.astype(np.float32), *more)
    assert found.dtype == np.float32
    close(found, values, 1e-6)
    close(run_onnx(to_onnx(model, dtype="float64", opset=13), x, *more), values)


def test_it_can_be_appended_to_a_model():
    model, x = fitted("temperature, logits")
    network = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]>
        network (float[batch, 3] features) => (float[batch, 3] logits) { logits = Neg(features) }"""
    )
    joined = onnx.compose.merge_models(network, to_onnx(model), [("logits", "scores")])
    close(run_onnx(joined, -x.astype(np.float32)), model.transform(x), 1e-6)


def test_knots_that_collide_in_float32(data):
    table = pd.read_csv(data / "imagenet_resnext101.csv")
    x = table.confidence.to_numpy(np.float32)
    model = calibre.VennAbersCalibrator().fit(x, table.true_label == table.pred_label)
    close(run_onnx(to_onnx(model), x), model.transform(x), 1e-6)


def test_it_needs_no_torch():
    code = (
        "import calibre; m = calibre.PlattCalibrator().fit([0.1, 0.9], [0, 1]); "
        "print(calibre.to_onnx(m).graph.name)"
    )
    assert python(code, absent=("torch",)) == "PlattCalibrator\n"
