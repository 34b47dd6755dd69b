# A lock that the child of a fork can take.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import os
import threading
import weakref


class RLock:
    """A reentrant lock that a child finds free, unless its own thread holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


def _free_abandoned_locks() -> None:
    for lock in _LOCKS:
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


_LOCKS: weakref.WeakSet[RLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_free_abandoned_locks)
