"""A linear calibrator and a torch layer as one layer."""

import torch
from torch.nn import Linear, Parameter

from .._operations import Node, in_order
from .._utils.messages import warn
from ._description import Description
from ._torch import Calibration

_VALUES_AT_ONCE = 1 << 22


def _is_linear(node: Node) -> bool:
    if node.name in ("multiply", "divide", "matrix_product"):
        return node.inputs[1].name == "constant"
    return node.name in ("scores", "constant", "add", "subtract", "row_sum")


def _check(linear: Linear, description: Description) -> None:
    if not isinstance(linear, Linear) or type(linear).forward is not Linear.forward:
        raise TypeError(
            f"linear must be a plain torch.nn.Linear, found {type(linear).__name__}. Pass the "
            "model's last layer, with any adapter merged and before it is quantised."
        )
    if not all(map(_is_linear, in_order(description.formula))):
        raise ValueError(
            f"This {description.name} is not linear in the logits, so no layer can hold it. Fit "
            "one that is, with input='logit': TemperatureScaler or PlattCalibrator with "
            "smoothing=0, or VectorScaler or MatrixScaler with linear=True. Or use to_torch."
        )
    if linear.out_features != (description.n_classes or 1):
        hint = "" if description.n_classes else " For a softmax of two, fit a scaler to both."
        raise ValueError(
            f"linear must have the {description.n_classes or 1} output(s) that this "
            f"{description.name} was fitted to, found {linear.out_features}.{hint}"
        )


def folded(linear: Linear, description: Description) -> Linear:
    """With the calibrator's logits ``f(z) = A z + c``, return the layer ``A W, f(b)``."""
    _check(linear, description)
    logits = Calibration(description, class_axis=-1)
    zeros = torch.zeros(linear.out_features, dtype=torch.float64)
    offset = logits(zeros)

    weight = torch.empty_like(linear.weight, memory_format=torch.contiguous_format)
    count = max(1, _VALUES_AT_ONCE // linear.out_features)
    for old, new in zip(linear.weight.detach().T.split(count), weight.T.split(count), strict=True):
        new.copy_((logits(old.cpu().double()) - offset).to(new.dtype))

    # On the meta device it takes no memory, and no random numbers from the user's generator.
    layer = Linear(linear.in_features, linear.out_features, bias=False, device="meta")
    layer.weight = Parameter(weight, linear.weight.requires_grad)
    if linear.bias is not None:
        bias = logits(linear.bias.detach().cpu().double()).to(linear.bias.dtype)
        layer.bias = Parameter(bias.to(weight.device), linear.bias.requires_grad)
    elif offset.any():
        warn(
            "The layer had no bias, and this fit needs one. A model that is rebuilt from its "
            "configuration, as by from_pretrained, would drop it; a TemperatureScaler needs none."
        )
        layer.bias = Parameter(
            offset.to(weight.dtype).to(weight.device), layer.weight.requires_grad
        )
    return layer.train(linear.training)
