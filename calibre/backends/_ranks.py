"""The processes of ``torch.distributed``, each of which has some of the rows."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    if module is None or not (module.is_available() and module.is_initialized()):
        raise RuntimeError(
            "distributed=True needs a process group, found none. Call "
            "torch.distributed.init_process_group first."
        )
    return module


def own_rank() -> tuple[int, int]:
    """Return this process's number, and how many there are."""
    return _distributed().get_rank(), _distributed().get_world_size()


def from_every_rank(work: Callable[[], T]) -> list[T]:
    """Return each rank's result, in order. An error on one is raised on all, lest they wait."""
    outcomes: list[Any] = [None] * own_rank()[1]
    try:
        own = work()
    except Exception as error:
        _distributed().all_gather_object(outcomes, (None, f"{type(error).__name__}: {error}"))
        raise
    _distributed().all_gather_object(outcomes, (own, None))
    for rank, (_, problem) in enumerate(outcomes):
        if problem is not None:
            raise ValueError(f"On rank {rank}: {problem}")
    return [result for result, _ in outcomes]
