"""How kernels are compiled, and where the compiled code is kept."""

import hashlib
import math
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core.caching import IndexDataCacheFile
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Words: TypeAlias = NDArray[np.uint64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-add is the only liberty taken: full `fastmath` would assume away NaN and infinity.
# Kernels allocate nothing, so they go without Numba's reference counts (`_nrt`), whose atomic
# updates would otherwise cost more than a round's arithmetic.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_LINE = 64  # bytes in a cache line


def _cache_folder() -> str | None:
    """Name a folder after all kernel sources, or return None if it cannot be written.

    Numba looks only at a function's own file, and would run stale code after a callee changed.
    """
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("DPVERIFY_CACHE") or platformdirs.user_cache_dir("dpverify")
    folder = Path(root, digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


_CACHE = _cache_folder()


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's cache files, of which a damaged one counts as missing and is written again.

    Damaged machine code may still unpickle, and then crash the process, so each data file ends in
    a checksum. It also holds its key, since a damaged index may name another signature's file.
    """

    def _dump(self, entry: Any) -> bytes:
        data: bytes = super()._dump(entry)
        return data + hashlib.sha256(data).digest()

    def _load_index(self) -> Any:
        with suppress(Exception):  # unpickling garbage can raise anything
            return super()._load_index()
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            data = Path(self._data_path(self._load_index()[key])).read_bytes()
            if hashlib.sha256(data[:-32]).digest() == data[-32:]:
                return pickle.loads(data).get(key)
        return None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError, ValueError):  # a full disk costs only the next run's time
            super().save(key, {key: data})


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk."""
    compiled, users_folder = numba.njit(**OPTIONS)(function), numba.config.CACHE_DIR
    if _CACHE and not numba.config.DISABLE_JIT:
        numba.config.CACHE_DIR = _CACHE
        with suppress(RuntimeError):  # a function typed at a prompt has no file to be cached by
            compiled.enable_caching()
            compiled._cache._cache_file.__class__ = _CheckedFiles
        numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile into the kernels that call it. Python cannot call it."""
    inlined = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**inlined, **OPTIONS)(function))


def entry_point(function: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    """Compile a kernel for one signature, and return it without the dispatch on types."""
    return cast(Callable[..., Any], cast(Any, function).compile(signature))


def aligned(*shape: int, make: Callable[[int], Floats] = np.zeros) -> Floats:
    """An array that starts a cache line, so that no vector load or store straddles two."""
    size = math.prod(shape)
    cells = make(size + _LINE // 8)
    start = -cells.ctypes.data % _LINE // 8
    return cells[start : start + size].reshape(shape)


def _flat(typing_context: Any, array: Any) -> Any:
    """`ravel` of a C-ordered array, as a view. Numba's own needs reference counts."""
    if array.layout != "C":
        return None
    row = array.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old = context.make_array(array)(context, builder, arguments[0])
        new = context.make_array(row)(context, builder)
        context.populate_array(
            new, data=old.data, shape=[old.nitems], strides=[old.itemsize],
            itemsize=old.itemsize, meminfo=None,
        )  # fmt: skip
        return new._getvalue()

    return row(array), build


flat = cast(Callable[[Floats], Floats], numba.extending.intrinsic(_flat))
