"""What the rest of the library may use of the backends."""

from . import _tuning as tuning
from ._buckets import BucketMap, build_map, host_locate, least_scores
from ._cpu.backend import Cpu
from ._dispatch import backend_for, is_device_array, is_lazy, lazy_source
from ._ingest import ingest, native, on_host, significand_bits
from ._layout import (
    copied,
    flat_rows,
    joined,
    map_rows_in_shape,
    n_bytes,
    own_array,
    raw_scores,
    tally_blocks,
    without_label,
)
from ._pieces import each_piece, map_pieces
from ._probe import describe_devices
from ._random import stream_key, uniform
from ._reference.backend import Backend, row_loss
from ._reference.likelihoods import (
    AS_GIVEN,
    LOG_ODDS,
    LOG_SIDES,
    NEVER,
    Features,
    SoftmaxSums,
    bernoulli,
    feature_columns,
    shifted_logits,
)
from ._reference.pooling import segment_ends, with_first
from ._reference.scaling import Scaling, ScalingSums, log_probabilities
from ._reference.tally import Tally, TallyRules, tally_size
from ._threads import single_threaded
from ._types import Blocks, Floats, Integers, Knots, Totals, add_all, join_columns

HOST = Cpu()
"""For small summaries that have been brought to the host."""

__all__ = [
    "AS_GIVEN",
    "HOST",
    "LOG_ODDS",
    "LOG_SIDES",
    "NEVER",
    "Backend",
    "Blocks",
    "BucketMap",
    "Features",
    "Floats",
    "Integers",
    "Knots",
    "Scaling",
    "ScalingSums",
    "SoftmaxSums",
    "Tally",
    "TallyRules",
    "Totals",
    "add_all",
    "backend_for",
    "bernoulli",
    "build_map",
    "copied",
    "describe_devices",
    "each_piece",
    "feature_columns",
    "flat_rows",
    "host_locate",
    "ingest",
    "is_device_array",
    "is_lazy",
    "join_columns",
    "joined",
    "lazy_source",
    "least_scores",
    "log_probabilities",
    "map_pieces",
    "map_rows_in_shape",
    "n_bytes",
    "native",
    "on_host",
    "own_array",
    "raw_scores",
    "row_loss",
    "segment_ends",
    "shifted_logits",
    "significand_bits",
    "single_threaded",
    "stream_key",
    "tally_blocks",
    "tally_size",
    "tuning",
    "uniform",
    "with_first",
    "without_label",
]
