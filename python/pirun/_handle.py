"""Keeps a native object open for as long as any thread is using it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p

from ._library import create, library
from .errors import ArgumentError


class Handle:
    """`close` never waits for the object's users, so a signal handler may call it. The last of them frees it."""

    def __init__(self, pointer: c_void_p, name: str, free: Callable[[], None]) -> None:
        self.pointer = pointer
        self.is_closed = False
        self._name, self._free = name, free
        self._process = os.getpid()
        self._lock = threading.RLock()  # a finalizer or a signal handler may run wherever Python code does
        self._users = 1  # its owner, until it is closed

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def acquire(self) -> None:
        if self.is_forked:
            raise ArgumentError(f"a {self._name}'s threads do not survive a fork; open it in the process that uses it")
        with self._lock:
            self._users += 1  # before the check, in case a signal handler closes it in between
            if not self.is_closed:
                return
        self.release()
        raise ArgumentError(f"the {self._name} is closed")

    def share(self) -> None:
        """Adds a user, for a caller that is one."""
        with self._lock:
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users > 0:
                return
            self._users = 1  # for good, so that it is freed once
        self._free()

    def close(self) -> None:
        if not self.is_forked:
            self.is_closed = True
            self.release()

    @contextmanager
    def using(self) -> Iterator[c_void_p]:
        self.acquire()
        try:
            yield self.pointer
        finally:
            self.release()


class PolicyHandle(Handle):
    def __init__(self, pointer: c_void_p) -> None:
        super().__init__(pointer, "policy", self._free_policy)
        self._idle_contexts: list[c_void_p] = []

    def _free_policy(self) -> None:
        while self._idle_contexts:
            library.pirun_context_close(self._idle_contexts.pop())
        library.pirun_policy_close(self.pointer)

    @contextmanager
    def context(self) -> Iterator[c_void_p]:
        """One that no other thread is using. There come to be as many as there have been callers at once."""
        with self.using():
            with self._lock:
                context = self._idle_contexts.pop() if self._idle_contexts else None
            context = context or create(library.pirun_context_open, self.pointer)
            try:
                yield context
            finally:
                self._idle_contexts.append(context)
