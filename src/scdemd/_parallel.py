"""Independent pieces of work, on threads or on a dask cluster.

Kernels release the GIL and BLAS is held to one thread, so that a piece of work gives the same
bits whatever the number of threads.
"""

from __future__ import annotations

import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

from ._log import is_quiet

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from distributed import Client

Item = TypeVar("Item")
Out = TypeVar("Out")

#: How often in a row a cluster may lose the shared data, with no block finished in between.
_MOST_LOSSES = 3

_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a hot loop. Where numba finds no folder to keep the machine code in, each process compiles."""
    jit = partial(numba.njit, nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        return jit()(function)


@cache
def _native_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (numba's matrix products use scipy's BLAS, so it must be loaded)

    return ThreadpoolController()


def n_threads() -> int:
    """Return the number of threads that a map started here would use."""
    if n_jobs := _n_jobs.get():
        return n_jobs
    try:
        numba.threading_layer()
    except ValueError:
        # Nobody has called `set_num_threads`. Asking would start numba's threads, which survive no fork.
        return numba.config.NUMBA_NUM_THREADS
    return numba.get_num_threads()


@contextmanager
def threads(n_jobs: int | None = None) -> Iterator[None]:
    """Run the maps inside on `n_jobs` threads: `None` follows numba's setting, -1 takes all cores."""
    token = _n_jobs.set(numba.config.NUMBA_DEFAULT_NUM_THREADS if n_jobs == -1 else n_jobs or _n_jobs.get())
    try:
        with _native_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _n_jobs.reset(token)


def ranges(n: int, size: int) -> list[slice]:
    """Cut `range(n)` into slices of at most `size`."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


@cache
def _bar() -> Callable[..., Any]:
    """Return tqdm without its thread, and without the lock that would fix multiprocessing's start method."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    return Bar


def _with_progress(results: Iterable[Out], total: int, progress: str | None) -> Iterable[Out]:
    if progress is None or is_quiet():
        return results
    return _bar()(results, total=total, desc=progress, delay=3, mininterval=1, leave=False)


@lru_cache(maxsize=16)
def _pool(workers: int, share: int, owner: tuple[int, int]) -> ThreadPoolExecutor:
    """Return threads that last, since new ones take milliseconds to spread over the cores.

    Each process and thread owns its pools: they survive no fork, and a nested map must not wait for itself.
    """
    return ThreadPoolExecutor(workers, initializer=_n_jobs.set, initargs=(share,))


def thread_iter(
    function: Callable[[Item], Out],
    items: Sequence[Item],
    *,
    progress: str | None = None,
    max_threads: int | None = None,
) -> Iterator[Out]:
    """Yield `function(item)` in order. Maps inside `function` share any threads that are left."""
    workers = min(n_threads(), len(items), max_threads or len(items))
    if workers <= 1:
        yield from _with_progress(map(function, items), len(items), progress)
        return
    pool = _pool(workers, n_threads() // workers, (os.getpid(), threading.get_ident()))
    yield from _with_progress(pool.map(function, items), len(items), progress)


def thread_map(
    function: Callable[[Item], Out], items: Sequence[Item], *, progress: str | None = None
) -> list[Out]:
    """Return `function(item)` for all items, computed on the threads."""
    return list(thread_iter(function, items, progress=progress))


def over_rows(row_kernel: Callable[..., None], n: int, *arrays: Any, size: int = 16384) -> None:
    """Call `row_kernel(start, stop, *arrays)` on the threads, until `range(n)` is covered."""
    thread_map(lambda rows: row_kernel(rows.start, rows.stop, *arrays), ranges(n, size))


def _on_worker(function: Callable[[Any, Item], Out], shared: Any, item: Item) -> Out:
    with threads(1):
        return function(shared, item)


def _on_cluster(
    function: Callable[[Any, Item], Out], shared: Any, items: Sequence[Item], client: Client
) -> Iterator[Out]:
    """Yield the results in order. If the shared data is lost, send it again for the blocks that are left.

    Every worker gets a copy, but dask's memory manager drops those that are idle, and cannot recompute one.
    """
    n_done, n_losses = 0, 0
    while n_done < len(items):
        [remote] = client.scatter([shared], broadcast=True, hash=False)
        futures = []
        try:
            futures = [
                client.submit(_on_worker, function, remote, item, pure=False) for item in items[n_done:]
            ]
            for future in futures:
                yield future.result()
                n_done, n_losses = n_done + 1, 0
        except CancelledError:
            if (n_losses := n_losses + 1) == _MOST_LOSSES:
                raise
        finally:
            client.cancel(futures)


def block_iter(
    function: Callable[[Any, Item], Out],
    shared: Any,
    items: Sequence[Item],
    *,
    client: Client | None,
    progress: str,
    max_threads: int | None = None,
) -> Iterator[Out]:
    """Yield `function(shared, item)` in order, from the threads or from the workers of `client`."""
    if client is None:
        yield from thread_iter(partial(function, shared), items, progress=progress, max_threads=max_threads)
        return
    yield from _with_progress(_on_cluster(function, shared, items, client), len(items), progress)
