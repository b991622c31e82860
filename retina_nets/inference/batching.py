"""Combination of concurrent single-image calls into batches, for accelerators."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import torch
from torch import Tensor

_MAX_BATCH_PIXELS = 2**23


class DynamicBatcher:
    """Runs `function` on one batch at a time, made of the waiting images of equal shape.

    Images are never padded, since that would change the result at their borders.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._requests: dict[Future[Tensor], Tensor] = {}

    def __call__(self, image: Tensor) -> Tensor:
        """Return `function(image)` for a batch of one image."""
        future = Future[Tensor]()
        self._requests[future] = image
        with self._lock:
            if not future.done():
                requests = self._requests.copy()
                others = [
                    f for f in requests if f is not future and requests[f].shape == image.shape
                ]
                batch = [future, *others][: max(1, _MAX_BATCH_PIXELS // image[0, 0].numel())]
                self._run_batch({f: self._requests.pop(f) for f in batch})
        return future.result()

    def _run_batch(self, requests: dict[Future[Tensor], Tensor]) -> None:
        try:
            outputs = self._function(torch.cat(list(requests.values()))).split(1)
        except Exception as error:
            if len(requests) == 1:
                next(iter(requests)).set_exception(error)
                return
        else:
            for future, output in zip(requests, outputs, strict=True):
                future.set_result(output)
            return
        for future, image in requests.items():  # The batch may have exceeded the device's memory.
            self._run_batch({future: image})
