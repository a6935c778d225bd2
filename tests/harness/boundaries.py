"""The durable boundaries that a process passes, at which a test can strike.

The product has no hooks for this. The system calls that change the disk are wrapped, and so are the
store's transactions. The points are before each system call (which is also after the one before
it), half-way through a write of several pages, and just before and just after each commit.
"""

import os
from functools import partial

from counterfoil.ledger import sqlite
from counterfoil.ledger.postgres.store import PostgresStore
from counterfoil.tools.files import syscalls

_CALLS = (
    *("chmod", "ftruncate", "lchown", "link", "mkdir", "rename", "replace"),
    *("rmdir", "symlink", "unlink", "utime"),
)
_PAGE_BYTES = 4096


class Boundaries:
    """A subclass says with `is_due(point)` whether to stop there, and what to do in `strike`."""

    in_transaction = False
    """Whether this process holds a SQLite ledger's lock for writing."""

    def watch(self):
        for name in filter(partial(hasattr, os), _CALLS):
            self._guard(name)
        self._guard("open", lambda path, flags, *rest, **named: flags & os.O_CREAT)
        self._guard_own_renames()
        self._guard_writes()
        self._guard_commits()
        self._guard_postgres_commits()

    def passing(self, point):
        if self.is_due(point):
            self.strike(point)

    def _guard(self, name, changes_disk=lambda *arguments, **named: True):
        real = getattr(os, name)

        def guarded(*arguments, **named):
            if changes_disk(*arguments, **named):
                self.passing(f"before {name}")
            return real(*arguments, **named)

        # Callers ask these sets what a function can do.
        for able in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd):
            if real in able:
                able.add(guarded)
        setattr(os, name, guarded)

    def _guard_own_renames(self):
        """Those that swap or never replace do not go through `os`."""
        real = syscalls._rename

        def rename(*ends_and_flag):
            self.passing("before rename")
            return real(*ends_and_flag)

        syscalls._rename = rename

    def _guard_writes(self):
        real = os.write

        def write(descriptor, data):
            self.passing("before write")
            # The kernel looks for a fatal signal between pages.
            half = len(data) // 2 // _PAGE_BYTES * _PAGE_BYTES
            if half and self.is_due("within write"):
                written = real(descriptor, data[:half])
                self.strike("within write")
                return written
            return real(descriptor, data)

        os.write = write

    def _guard_commits(self):
        real = sqlite._transact

        def transact(db, begin, work):
            if begin != "BEGIN IMMEDIATE":
                return real(db, begin, work)

            def work_then_pass(sql):
                result = work(sql)
                self.passing("before commit")
                return result

            self.in_transaction = True
            try:
                result = real(db, begin, work_then_pass)
            finally:
                self.in_transaction = False
            self.passing("after commit")
            return result

        sqlite._transact = transact

    def _guard_postgres_commits(self):
        real = PostgresStore.write

        async def write(store, work, **options):
            def work_then_pass(sql):
                result = work(sql)
                self.passing("before commit")
                return result

            result = await real(store, work_then_pass, **options)
            self.passing("after commit")
            return result

        PostgresStore.write = write
