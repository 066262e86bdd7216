"""Making Lava's stock processes from plain data, and connecting them."""

from collections.abc import Mapping
from typing import Any

from lava.magma.core.process.ports.ports import AbstractPort
from lava.magma.core.process.process import AbstractProcess
from lava.proc.conv.process import Conv
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse

PROCESSES = {
    each.__name__: each for each in (Conv, DelayDense, DelaySparse, Dense, LIF, LIFReset, Sparse)
}


def make(part: Mapping[str, Any]) -> AbstractProcess:
    """A part names its class under "process", and the rest are the arguments of that class."""
    arguments = dict(part)
    return PROCESSES[arguments.pop("process")](**arguments)


def join(sender: AbstractPort, receiver: AbstractPort) -> None:
    """Connect two ports. Between a map (W, H, C) and a flat port, the flat order is (C, H, W)."""
    if sender.shape != receiver.shape:
        sender = sender.transpose().reshape(receiver.shape[::-1]).transpose()
    sender.connect(receiver)
