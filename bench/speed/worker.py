"""Time one call in a process of its own, and print the result as JSON.

Run as a script, with the request as its argument, by our interpreter or by the peer's.
"""

import ctypes
import json
import runpy
import sys
import warnings
from pathlib import Path

_WARM_ROWS = 1 << 22
"""A call on this many rows loads its kernels."""
calls = runpy.run_path(str(Path(__file__).with_name("calls.py")))
timed, best_time = calls["timed"], calls["best_time"]


def resident(field):
    """Return this process's current (VmRSS) or peak (VmHWM) memory in bytes, on Linux."""
    line = next(s for s in Path("/proc/self/status").read_text().splitlines() if field in s)
    return 1024 * int(line.split()[1])


def with_peak(work):
    """Return the seconds, the most resident bytes that it added (on Linux), and the result."""
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak of the set-up
        before = resident("VmRSS")
    except OSError:
        before = None
    seconds, result = timed(work)
    return seconds, None if before is None else resident("VmHWM") - before, result


def run(name, n, options, warm):
    first_call = timed(calls[name](min(n, _WARM_ROWS if warm else 1000), **options))[0]
    call = calls[name](n, **options)
    seconds, result = timed(call)
    answer = calls["answer"](result).tolist()
    del result
    seconds, peak = best_time(call, seconds, budget=1), None
    if warm:  # last, since any earlier call may be the one that loads the kernels
        again, peak, _ = with_peak(call)
        seconds = min(seconds, again)
    return {"seconds": seconds, "first_call": first_call, "peak": peak, "answer": answer}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(run(**json.loads(sys.argv[1]))))
