"""Put a fitted calibrator where the model runs: in torch, in ONNX or in a database."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from .._data.options import check_integer, check_number, check_option
from ..calibrators import BaseCalibrator
from ._description import Output, described
from ._sql import DIALECTS, Dialect, expression

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.nn import Module

__all__ = ["to_onnx", "to_sql", "to_torch"]


def to_torch(
    calibrator: BaseCalibrator, *, class_axis: int = -1, output: Output = "probability"
) -> "Module":
    """Return a torch module that computes what ``transform`` does.

    It takes any leading axes, returns the input's dtype and passes gradients. Its numbers are
    float64 buffers, which follow ``.to(device)`` and are in ``state_dict``, but which ``.half()``
    leaves as they are. Unlike ``transform``, it checks no values, and NaN gives NaN.

    Parameters
    ----------
    calibrator : BaseCalibrator
        Built in, and fitted. For a segmented one the module also takes ``segments``: each
        element's position in ``segments_``, or -1, with a last axis if there are several columns.
        A column that was cut into bins takes its own values.
    class_axis : int
        Where a matrix calibrator finds the classes. Other calibrators work element by element.
    output : {"probability", "logit"}
        ``"logit"`` gives values whose softmax or sigmoid is the probability.

    Returns
    -------
    torch.nn.Module
        It works under ``torch.compile``, ``torch.export`` and ONNX export.

    Raises
    ------
    ValueError
        If the calibrator is not fitted, or cannot be exported exactly.

    Examples
    --------
    >>> from calibre import TemperatureScaler
    >>> scaler = TemperatureScaler(input="logit").fit([[2.0, 0.0]] * 4, [0, 0, 0, 1])
    >>> model = torch.nn.Sequential(network, to_torch(scaler))  # doctest: +SKIP
    """
    description = described(calibrator, output)
    check_integer("class_axis", class_axis, -64, 64)
    from ._torch import Calibration

    return Calibration(description, int(class_axis))


def to_onnx(
    calibrator: BaseCalibrator,
    *,
    dtype: Literal["float32", "float64"] = "float32",
    output: Output = "probability",
    opset: int = 18,
) -> "ModelProto":
    """Return an ONNX model that computes what ``transform`` does. This needs the extra ``onnx``.

    Its input ``scores`` is shaped (batch,) or (batch, classes), and so is its output,
    ``calibrated``. It computes in float64 wherever float32 would not do, and checks no values.

    Parameters
    ----------
    calibrator : BaseCalibrator
        Built in, and fitted. For a segmented one there is a second input, ``segments``: each row's
        position in ``segments_``, or -1, as int64, with a second axis for several columns. If a
        column was cut into bins, that takes its own values, and the input has the type ``dtype``.
    dtype : {"float32", "float64"}
        Of the input and the output.
    output : {"probability", "logit"}
        ``"logit"`` gives values whose softmax or sigmoid is the probability.
    opset : int
        From 13. To append it to another model, pass that model's.

    Returns
    -------
    onnx.ModelProto
        Checked.

    Raises
    ------
    ValueError
        If the calibrator is not fitted, or cannot be exported exactly.
    ImportError
        If ``onnx`` is not installed.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator
    >>> model = IsotonicCalibrator().fit([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])
    >>> onnx.save(to_onnx(model), "calibrator.onnx")  # doctest: +SKIP
    """
    description = described(calibrator, output)
    check_option("dtype", dtype, ("float32", "float64"))
    check_integer("opset", opset, 13)
    try:
        from ._onnx import onnx_model
    except ModuleNotFoundError as error:
        raise ImportError(
            "to_onnx needs onnx. Install it with pip install 'calibre-xp[onnx]'.", name="onnx"
        ) from error
    return onnx_model(description, dtype, int(opset))


def to_sql(
    calibrator: BaseCalibrator,
    column: str,
    *,
    dialect: Dialect = "ansi",
    segments: str | Sequence[str] | None = None,
    tolerance: float = 0.0,
) -> str:
    """Return an SQL expression that computes what a one-column calibrator's ``transform`` does.

    NULL gives NULL. A curve is a balanced tree of ``CASE``, so it costs the logarithm of its knots.

    Parameters
    ----------
    calibrator : BaseCalibrator
        Built in, and fitted.
    column : str
        The name of the scores' column. It is quoted, so it cannot be an expression.
    dialect : {"ansi", "sqlite", "duckdb", "postgres"}
        SQLite needs its mathematical functions for anything but a curve.
    segments : str or list of str, optional
        The names of a segmented calibrator's columns; by default, those that it was fitted with.
    tolerance : float
        Thin each curve, so far that no result moves by more than this.

    Returns
    -------
    str
        The expression.

    Raises
    ------
    ValueError
        If the calibrator takes a matrix, is not fitted, or cannot be exported exactly.

    Examples
    --------
    >>> import sqlite3
    >>> from calibre import IsotonicCalibrator
    >>> model = IsotonicCalibrator().fit([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])
    >>> query = f"SELECT {to_sql(model, 'raw score')} FROM (SELECT 0.25 AS [raw score])"
    >>> connection = sqlite3.connect(":memory:")
    >>> connection.execute(query).fetchone()
    (0.5,)
    >>> connection.close()
    """
    description = described(calibrator, "probability")
    check_option("dialect", dialect, DIALECTS)
    return expression(
        description, column, segments, dialect, check_number("tolerance", tolerance, 0)
    )
