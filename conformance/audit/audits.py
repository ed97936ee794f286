"""Choosing the audit that suits a backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import spec_ref
from conformance.audit.calls import Listener
from conformance.audit.instances import Instance
from conformance.audit.kernels import KernelAudit
from conformance.audit.leaves import LeafAudit
from conformance.audit.timing import Timings
from conformance.harness import bounds_device


def twin_of(instance: Instance) -> Instance:
    return Instance(instance.kit.on(bounds_device.backend()), instance.path, instance.function)


@contextmanager
def auditing(
    instance: Instance, listener: Listener, timings: Timings | None = None
) -> Iterator[Counter[str]]:
    """Judge what the block does with the network. It gives the plumbing that used the host."""
    backend = instance.kit.backend
    with bounds_device.allowing(backend.precisions):
        if backend.flow is spec_ref:
            audit = KernelAudit(instance, listener, timings)
            with audit.watching():
                yield audit.by_default
        else:
            with LeafAudit(instance, twin_of(instance), listener, timings).watching():
                yield Counter()
