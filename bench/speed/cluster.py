"""An exact fit and a summary on two single-threaded Dask workers of 3 GB.

``make bench ARGS=dask`` runs it, on 10^8 and 10^9 rows, in chunks that are generated afresh in each
pass. A report, a comparison and an ensemble come from one summary, in one pass. The exact isotonic
fit takes three, and its workers send 0.8 bytes a row at 10^8 rows and 1.6 at 10^9. At 10^8 that fit
must equal the one-machine fit. At both sizes each block's residuals must sum to zero.

An exact isotonic fit of 10^11 rows on 100 workers
--------------------------------------------------
This is arithmetic, not a measurement. Each worker has 10^9 rows, twice as many as in the larger
run, so its passes take twice as long. But the table must grow as n^(2/3), from 7 million buckets to
150 million, so ``calibre.table-cells`` has to be raised to that; at the default, expect a refusal.
Chunks of 10^8 rows keep the table's share of the work as it was, and the bytes sent at 1.6 a row:
160 GB, or 1.6 GB a worker. The client's work and memory grow with the table, about 22-fold, from
0.8 GB to some 17 GB, and ``calibre.client-rows`` needs raising in step.
"""

import numpy as np

import calibre
from calibre._bench.basics import forecasts, timed

from .harness import apart, reported
from .worker import resident

CHUNK = 5_000_000
_generated = []


def _chunk(block_id):
    _generated.append(block_id)
    x, y = forecasts(CHUNK, seed=block_id[0])
    return np.rec.fromarrays([x, y.astype(np.uint8)], names="x,y")


def _worker_counts(dask_worker):
    return len(_generated), dask_worker.transfer_outgoing_bytes_total


def _residuals(curve, rows):
    """Sum the residuals of each flat run of the fit, which must all be zero."""
    fitted, levels = curve(rows["x"]), np.unique(curve.y)
    return np.bincount(np.searchsorted(levels, fitted), rows["y"] - fitted, levels.size)[None]


def _from_one_summary(rows):
    summary = calibre.summarize(rows["y"], rows["x"])
    calibre.calibration_report(summary)
    calibre.compare_calibrators(summary)
    calibre.EnsembleCalibrator().fit(summary)
    return summary


def measure(n):
    import dask.array as da
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, memory_limit="3GB", **options) as cluster,
        Client(cluster) as client,
    ):

        def generated(n):
            kind = np.dtype([("x", float), ("y", np.uint8)])
            return da.map_blocks(_chunk, chunks=((CHUNK,) * (n // CHUNK),), meta=np.empty(0, kind))

        def fit(rows):
            return calibre.IsotonicCalibrator().fit(rows["x"], rows["y"]).calibration_curve_

        def counts():
            return np.sum(list(client.run(_worker_counts).values()), axis=0)

        fit(generated(4 * CHUNK))
        _from_one_summary(generated(4 * CHUNK))
        rows, before = generated(n), counts()
        seconds, curve = timed(lambda: fit(rows))
        chunks, moved = (counts() - before).tolist()
        found = {"seconds": seconds, "passes": chunks * CHUNK / n, "moved": moved}
        found["client_peak"] = resident("VmHWM")
        found["reading"] = timed(rows["y"].sum().compute)[0]
        before = counts()
        found["summary_seconds"], summary = timed(lambda: _from_one_summary(rows))
        found["summary_passes"] = float((counts() - before)[0] * CHUNK / n)
        found["error_bound"] = summary.error_bound
        sums = rows.map_blocks(lambda r: _residuals(curve, r), new_axis=1, meta=np.empty((0, 0)))
        found["wrong"] = bool(np.abs(sums.compute().sum(axis=0)).max() > 1e-9 * n / curve.y.size)
        found["wrong"] |= summary.n_observations != n
        if n <= 10**8:
            alone = fit(rows.compute())
            found["wrong"] |= not np.array_equal([alone.x, alone.y], [curve.x, curve.y])
    return found


def dask():
    for n in (10**8, 10**9):
        found = apart(measure, n)
        beside = {"peer": "generating the rows", "peer_seconds": found["reading"]}
        yield reported(
            "Dask, exact isotonic fit",
            n,
            seconds=found["seconds"],
            peak=found["client_peak"],
            most_bytes=2e9,
            note=f"{found['passes']:g} passes, {found['moved'] / n:.1f} bytes a row sent",
            wrong=found["wrong"],
            **beside,
        )
        yield reported(
            "Dask, report, comparison and ensemble",
            n,
            seconds=found["summary_seconds"],
            target=1 / 1.5 if n >= 10**9 else None,
            note=f"{found['summary_passes']:g} pass, error bound {found['error_bound']:.1e}",
            **beside,
        )
