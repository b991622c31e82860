"""A parallel map over images."""

__lazy_modules__ = ["cv2"]

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice

import cv2
import torch


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    """Yield `function(item)` in order, with torch's threads divided among the items.

    Separate images scale better than the operators within one image do. At most two items per
    thread are pending. An exception of `items` is raised after the results that precede it.
    """
    thread_count = torch.get_num_threads()
    errors: list[Exception] = []
    remaining = _iterate_until_error(items, errors)
    first_items = list(islice(remaining, thread_count if thread_count > 1 else 0))
    worker_count, items = len(first_items), chain(first_items, remaining)
    if worker_count <= 1:
        yield from map(function, items)
    else:
        executor = ThreadPoolExecutor(worker_count, "retina_nets")
        try:
            torch.set_num_threads(thread_count // worker_count)  # New threads inherit this.
            with use_opencv_threads(1):
                yield from executor.map(function, items, buffersize=2 * worker_count - 1)
        finally:
            executor.shutdown(cancel_futures=True)
            torch.set_num_threads(thread_count)
    if errors:
        raise errors[0]


def _iterate_until_error[T](items: Iterable[T], errors: list[Exception]) -> Iterator[T]:
    try:
        yield from items
    except Exception as error:
        errors.append(error)


@contextmanager
def use_opencv_threads(thread_count: int) -> Iterator[None]:
    """Set OpenCV's thread count within the block."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)
