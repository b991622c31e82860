"""A parallel map over images."""

__lazy_modules__ = ["cv2"]

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import torch


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield `function(item)` in order, with torch's threads divided among the items.

    Separate images scale better than the operators within one image do.
    """
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(items))
    if worker_count <= 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(worker_count, "retina_nets")
    try:
        torch.set_num_threads(thread_count // worker_count)  # New threads inherit this.
        with use_opencv_threads(1):
            yield from executor.map(function, items)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)


@contextmanager
def use_opencv_threads(thread_count: int) -> Iterator[None]:
    """Set OpenCV's thread count within the block."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)
