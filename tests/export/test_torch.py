"""to_torch, in real torch."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression

import calibre
from calibre import to_torch

from ..exported import MATRIX, ONE_COLUMN, expected, fitted
from ..oracles import X4, Y4, classes, close

torch = pytest.importorskip("torch")
# torch's exporters and compiler warn of their own deprecations.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("name", [*ONE_COLUMN, *MATRIX])
def test_values_logits_and_gradients(name):
    model, x = fitted(name)
    values, more = expected(model, x)
    module, more = to_torch(model).half(), [torch.from_numpy(m) for m in more]
    for dtype, tolerance in [(torch.float32, 1e-6), (torch.float64, 1e-9)]:
        scores = torch.tensor(x, dtype=dtype, requires_grad=True)
        found = module(scores, *more)
        assert found.dtype == dtype
        close(found.detach(), values, tolerance)
    (found.nan_to_num() ** 2).sum().backward()
    assert scores.grad[~found.isnan()].isfinite().all()
    z = to_torch(model, output="logit")(scores, *more).detach().numpy()
    close(softmax(z, axis=1) if name in MATRIX and "label" not in name else expit(z), values)


@pytest.mark.parametrize("name", ["centered", "platt", "matrix, logits", "platt by class, logits"])
def test_gradients_are_those_of_the_map(name):
    model, x = fitted(name)
    scores = torch.tensor(x[205:210] + (0 if name in MATRIX else 1e-4), requires_grad=True)
    assert torch.autograd.gradcheck(to_torch(model), scores, eps=1e-6, atol=1e-4)


@pytest.mark.parametrize("name", ["temperature, logits", "isotonic by class"])
def test_any_axes(name):
    model, x = fitted(name)
    scores = torch.from_numpy(x[:24]).reshape(2, 3, 4, 3).movedim(-1, 1)
    found = to_torch(model, class_axis=1)(scores)
    close(found, model.transform(scores, class_axis=1))
    assert to_torch(model, class_axis=1)(scores.bfloat16()).dtype == torch.bfloat16
    with pytest.raises(ValueError, match="3 classes on axis -1"):
        to_torch(model)(scores)


def test_state_dict_and_devices():
    model, x = fitted("isotonic")
    other = torch.nn.Sequential(to_torch(calibre.IsotonicCalibrator().fit(X4, Y4)))
    other.load_state_dict(torch.nn.Sequential(to_torch(model)).half().state_dict())
    close(other(torch.from_numpy(x)), model.transform(x))
    moved = {(b.device.type, b.dtype) for b in other.to("meta", torch.float16).buffers()}
    assert moved == {("meta", torch.float64)}


@pytest.mark.parametrize(
    "name",
    ["venn-abers", "segmented platt", "ensemble", "temperature, logits", "matrix ensemble of two"],
)
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_under_the_compiler_and_the_exporters(name, precision):
    model, x = fitted(name)
    values, more = expected(model, x)
    inputs = torch.tensor(x, dtype=torch.float32), *map(torch.from_numpy, more)
    module = to_torch(model, precision=precision).eval()
    few = tuple(tensor[:5] for tensor in inputs)
    torch.compiler.reset()
    close(torch.compile(module, backend="aot_eager", fullgraph=True)(*inputs), values, 1e-6)
    free = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
    program = torch.export.export(module, few, dynamic_shapes=free)
    close(program.module()(*inputs), values, 1e-6)
    pytest.importorskip("onnxscript")
    close(torch.onnx.export(program, verbose=False)(*inputs)[0], values, 1e-6)


def test_transform_under_a_tracer_names_to_torch():
    model, _ = fitted("platt")

    class Wrong(torch.nn.Module):
        def forward(self, scores):
            return model.transform(scores)

    for trace in (torch.jit.trace, torch.export.export):
        with pytest.raises(RuntimeError, match="to_torch"):
            trace(Wrong(), (torch.rand(3),))


def test_what_cannot_be_exported_is_refused_by_name():
    foreign = calibre.OneVsRestCalibrator(IsotonicRegression()).fit(*classes(30, 3)[:2])
    for model, message in [
        (foreign, "found IsotonicRegression"),
        (calibre.IsotonicCalibrator(out_of_bounds="raise").fit(X4, Y4), "out_of_bounds='raise'"),
        (calibre.PlattCalibrator(), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_torch(model)


def test_a_class_without_rows_and_several_columns_of_segments():
    p, y, _ = classes(200, 3)
    with pytest.warns(UserWarning, match="uncalibrated share"):
        model = calibre.OneVsRestCalibrator(calibre.PlattCalibrator()).fit(p[y > 0], y[y > 0])
    close(to_torch(model)(torch.from_numpy(p)), model.transform(p))
    segments = np.column_stack([y, np.arange(200) % 2])
    model = calibre.SegmentedCalibrator(calibre.PlattCalibrator()).fit(
        p[:, 0], y == 0, segments=segments
    )
    found = to_torch(model)(torch.from_numpy(p[:, 0]), torch.from_numpy(segments))
    close(found, model.transform(p[:, 0], segments=segments))


@pytest.mark.parametrize("class_axis", [0, -1])
def test_large_logits_do_not_tie_in_half_precision(class_axis):
    scaler = calibre.TemperatureScaler(input="logit").fit([[2.0, 0.0]] * 4, [0, 0, 0, 1])
    module = to_torch(scaler, output="logit", class_axis=class_axis)
    logits = torch.tensor([[-60.25, -60.0]]).movedim(-1, class_axis)
    close(module(logits.bfloat16()).float().ravel(), [-0.25 / scaler.temperature_, 0], 1e-3)
    close(module(logits), logits / scaler.temperature_, 1e-5)
