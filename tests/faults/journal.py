"""A worker's own account of what it did, which owes nothing to Costbook.

One entry a line: a verb, an id, a tenant, an execution, and an amount in millionths of a dollar.

asking    a guarded call is about to ask for this much
admitted  it may go ahead
refused   a budget has no room for this much
paying    this much is spent, and about to be recorded
kept      `record` has returned
failed    no answer could be had, or the spool could not be written
"""

import os
import subprocess
from decimal import Decimal
from typing import NamedTuple


class Charge(NamedTuple):
    id: str
    tenant: str
    execution: str
    micros: int

    @property
    def usd(self):
        return str(Decimal(self.micros).scaleb(-6))

    @property
    def fields(self):
        """A guarded call's tenant is capped, and an unguarded record's is not."""
        app = "guarded" if self.tenant.startswith("capped") else "unguarded"
        return {"app": app, "tenant": self.tenant, "execution": self.execution, "service": "tool"}


class Journal:
    """Written through `cat`, so that neither `kill -9` nor a worker's full disk loses a line."""

    def __init__(self, path):
        with path.open("ab") as file:
            self._cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)

    def note(self, verb, *charges):
        # A write of up to 4096 bytes to a pipe is all or nothing.
        for start in range(0, len(charges), 50):
            lines = ("%s %s %s %s %d\n" % (verb, *each) for each in charges[start : start + 50])  # noqa: UP031
            os.write(self._cat.stdin.fileno(), "".join(lines).encode())

    def close(self):
        self._cat.communicate()


def read(path):
    with path.open() as file:
        for line in file:
            verb, id, tenant, execution, micros = line.split()
            yield verb, Charge(id, tenant, execution, int(micros))
