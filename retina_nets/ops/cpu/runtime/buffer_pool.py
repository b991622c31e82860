"""Cache-line-aligned arrays for kernels, from a bounded pool of reused memory blocks.

The C allocator returns large freed blocks to the system, and the page faults of a new block cost
more than a convolution over it. The pool polls weak references to find unused blocks. It has no
finalizers, because Python discards a `KeyboardInterrupt` that is raised in one.
"""

import ctypes
import itertools
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]

MAX_POOL_BYTES = 384 * 2**20
MAX_BLOCK_AGE = 1000  # Pooled allocations after which an unused block is released
_MIN_BLOCK_BYTES = 2**17
_CACHE_LINE_BYTES = 64

# Allocation number -> (block, the array that uses it), oldest first. Threads claim a block with
# the atomic `pop`, so there is no lock that a fork could leave held.
_blocks: dict[int, tuple[Array, weakref.ref[Array]]] = {}
_allocation_numbers = itertools.count()


def allocate_empty(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized array."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if not _MIN_BLOCK_BYTES <= byte_count <= MAX_POOL_BYTES:
        return np.ndarray(shape, dtype, _allocate_aligned(byte_count))
    allocation_number = next(_allocation_numbers)
    block = _acquire_block(byte_count, allocation_number)
    # Created through a memoryview, `owner` is the base of all later views, and outlives them.
    owner = np.frombuffer(block.data[:byte_count], dtype)
    _blocks[allocation_number] = block, weakref.ref(owner)
    return owner.reshape(shape)


def allocate_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an array of zeros."""
    array = allocate_empty(*shape, dtype=dtype)
    array.fill(0)
    return array


def pad_last_axis(array: Array, length: int) -> Array:
    """Return a copy of `array` whose last axis is zero-padded to `length`."""
    padded = allocate_zeros(*array.shape[:-1], length, dtype=array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded


def get_pool_bytes() -> int:
    """Return the total size of the blocks that the pool references."""
    return sum(len(block) for block, _ in _blocks.copy().values())


def _acquire_block(byte_count: int, allocation_number: int) -> Array:
    blocks = _blocks.copy()
    if (oldest := next(iter(blocks), allocation_number)) < allocation_number - MAX_BLOCK_AGE:
        _blocks.pop(oldest, None)
    for key, (block, owner) in reversed(blocks.items()):
        is_usable = byte_count <= len(block) <= byte_count * 1.25 and owner() is None
        if is_usable and _blocks.pop(key, None) is not None:
            return block
    excess_bytes = get_pool_bytes() + byte_count - MAX_POOL_BYTES
    for key, (block, _) in blocks.items():
        if excess_bytes <= 0:
            break
        _blocks.pop(key, None)  # A block that is still in use is freed with its owner.
        excess_bytes -= len(block)
    return _allocate_aligned(byte_count)


def _allocate_aligned(byte_count: int) -> Array:
    memory = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _CACHE_LINE_BYTES
    return memory[start : start + byte_count]
