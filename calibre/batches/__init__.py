"""A network's outputs as they come: with extra axes, in batches, or inside a training loop."""

from ._entry import as_rows, stream
from ._meter import CalibrationMeter

__all__ = ["CalibrationMeter", "as_rows", "stream"]
