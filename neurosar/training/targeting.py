"""Makes the hook for the target of `train`."""

from collections.abc import Mapping, Sequence
from typing import Any

from neurosar.errors import NeurosarError
from neurosar.targets.files import kind_of
from neurosar.training.chip.hook import ForChip
from neurosar.training.fpga.hook import ForFpga
from neurosar.training.hooks import Hook


def with_target(
    hooks: Sequence[Hook], target: Any, is_fresh: bool, bits: int | None, of_chip: Mapping[str, Any]
) -> list[Hook]:
    """Add the target's hook. Fresh weights say nothing about good levels, so they warm up first."""
    given = {name: value for name, value in of_chip.items() if value is not None}
    found, warm_up = list(hooks), 0.5 * is_fresh
    if target is not None and kind_of(target) == "fpga":
        if given:
            raise NeurosarError(f"{min(given)} is about a chip. An FPGA takes bits (--bits).")
        found.append(ForFpga(target, bits=8 if bits is None else bits, warm_up=warm_up))
    elif bits is not None:
        raise NeurosarError(
            "bits is about an FPGA. Name it with target (--target), or for a chip use weight_bits."
        )
    elif target is not None:
        found.append(ForChip(target, **given, warm_up=warm_up))
    elif given:
        raise NeurosarError(
            "weight_bits, energy_weight and mismatch are about a chip. Name it with target "
            "(--target)."
        )
    if sum(isinstance(hook, ForChip | ForFpga) for hook in found) > 1:
        raise NeurosarError(
            "A run trains for one chip or FPGA, and target makes a hook too. Give one ForChip or "
            "ForFpga, or target."
        )
    return found
