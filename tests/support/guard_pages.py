"""A pytest plugin that allocates each kernel buffer next to an inaccessible page, so that an overrun is a segfault.

Usage: pytest -p tests.support.guard_pages --guard after
"""

import ctypes
import math
import mmap

import numpy as np

from neurond_models.kernels.runtime import buffers

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def allocate_guarded(item_count, dtype=np.float32, side="after"):
    """Return `item_count` zeros, with an inaccessible page immediately "after" or "before" them."""
    byte_count = item_count * np.dtype(dtype).itemsize
    page_count = math.ceil(byte_count / mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, page_count * mmap.PAGESIZE), np.uint8)
    last_page_offset = len(memory) - mmap.PAGESIZE
    for page_offset in (0, last_page_offset):
        assert _mprotect(memory.ctypes.data + page_offset, mmap.PAGESIZE, _PROT_NONE) == 0
    start = last_page_offset - byte_count if side == "after" else mmap.PAGESIZE
    return memory[start : start + byte_count].view(dtype)


def copy_with_guard_pages(values, side="after"):
    """Return a copy of `values`, with an inaccessible page immediately "after" or "before" it."""
    copy = allocate_guarded(values.size, values.dtype, side).reshape(values.shape)
    copy[...] = values
    return copy


def pytest_addoption(parser):
    parser.addoption("--guard", choices=["after", "before"], help="the side of each buffer that touches a guard page")


def pytest_configure(config):
    buffers.allocate_aligned = lambda item_count: allocate_guarded(item_count, side=config.option.guard)
