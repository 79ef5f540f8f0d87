"""What the rest of the library may use of the backends."""

from ._buckets import BucketMap, build_map, host_locate, least_scores
from ._cpu import Cpu
from ._devices import describe_devices
from ._dispatch import NotDistributedError, backend_for, entered, is_dask, is_device_array, lazily
from ._ingest import ingest, on_host, significand_bits
from ._likelihoods import (
    AS_GIVEN,
    LOG_ODDS,
    LOG_SIDES,
    Features,
    SoftmaxSums,
    bernoulli,
    feature_columns,
    shifted_logits,
)
from ._pooling import segment_ends, with_first
from ._portable import Backend, row_loss
from ._random import stream_key, uniform
from ._types import Array, Blocks, Floats, Integers, Knots, Totals, add_all, join_columns

HOST = Cpu()
"""For small summaries that have been brought to the host."""

__all__ = [
    "AS_GIVEN",
    "HOST",
    "LOG_ODDS",
    "LOG_SIDES",
    "Array",
    "Backend",
    "Blocks",
    "BucketMap",
    "Features",
    "Floats",
    "Integers",
    "Knots",
    "NotDistributedError",
    "SoftmaxSums",
    "Totals",
    "add_all",
    "backend_for",
    "bernoulli",
    "build_map",
    "describe_devices",
    "entered",
    "feature_columns",
    "host_locate",
    "ingest",
    "is_dask",
    "is_device_array",
    "join_columns",
    "lazily",
    "least_scores",
    "on_host",
    "row_loss",
    "segment_ends",
    "shifted_logits",
    "significand_bits",
    "stream_key",
    "uniform",
    "with_first",
]
