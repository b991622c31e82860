"""Parallel loops on the threads of torch's own OpenMP runtime.

After an operator, torch's threads spin for milliseconds. A second thread pool would compete with
them for the cores, so the kernels run on the same threads.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from retina_nets.ops.openmp import HAS_GOMP_INTERFACE, run_on_openmp_threads

# Below this many multiply-adds per thread, synchronization costs more than it saves.
_MIN_COST_PER_THREAD = 4_000_000


def parallel_for[T](task: Callable[[int, int], T], item_count: int, cost: int) -> list[T]:
    """Call `task(start, stop)` on equal parts of `range(item_count)`, and return the results.

    The partition depends only on the arguments and on `torch.get_num_threads()`, so a sum over
    the results is deterministic.

    Args:
        task: A function that releases the GIL.
        item_count: The length of the range.
        cost: The approximate number of multiply-adds for the entire range.
    """
    thread_count = torch.get_num_threads()
    part_count = max(1, min(thread_count, item_count, cost // _MIN_COST_PER_THREAD))
    if part_count == 1:
        return [task(0, item_count)]
    pending = deque([*range(part_count), *[None] * thread_count])  # None stops a thread.
    results: dict[int, T] = {}
    errors: list[BaseException] = []

    def process_parts(_data: object = None) -> None:
        try:
            while (part := pending.popleft()) is not None:
                start, stop = (item_count * index // part_count for index in (part, part + 1))
                results[part] = task(start, stop)
        except BaseException as error:  # ctypes would discard it.
            errors.append(error)

    run_on_threads = run_on_openmp_threads if HAS_GOMP_INTERFACE else _run_on_new_threads
    run_on_threads(process_parts, thread_count)
    if errors:
        raise errors[0]
    return [results[part] for part in range(part_count)]


def _run_on_new_threads(function: Callable[..., None], thread_count: int) -> None:
    """The OpenMP runtime of torch on Windows does not have the GOMP interface."""
    with ThreadPoolExecutor(thread_count - 1) as executor:
        for _ in range(thread_count - 1):
            executor.submit(function)
        function()
