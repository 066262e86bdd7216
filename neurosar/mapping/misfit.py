"""Why a network does not fit: the layer, the limit, by how much, and what would help."""

from collections.abc import Iterable

import numpy as np

from neurosar.errors import DoesNotFitError, NeurosarError
from neurosar.mapping.wiring import CoreWiring, Sheet
from neurosar.network.coremap import LIMITS, amount, limits_of
from neurosar.network.graph import Network
from neurosar.network.layers import layers
from neurosar.targets import Hardware

_UNMAPPED = 'To simulate it without cores, convert with mapping="none" (--mapping none).'
_HELP = {
    "neurons": "Use fewer channels, a smaller input, or strides in place of pools",
    "memory": "Use fewer weights or weight bits",
    "synapse memory": "Use fewer weights or weight bits",
    "input axons": "Use fewer inputs and hidden neurons",
    "output axons": "Use smaller layers behind it",
}


def excess(limit: str, needed: int, available: int) -> str:
    over = f"{amount(limit, needed - available)} more than"
    if needed >= 1.1 * available > 0:
        over = f"{needed / available:,.{int(needed < 10 * available)}f} times"
    return f"{amount(limit, needed)}, {over} the {amount(limit, available)}"


def neuron_too_large(wiring: CoreWiring, sheet: Sheet, needs: np.ndarray) -> DoesNotFitError:
    """Explain a layer that no cut makes fit. `needs` are those of one neuron."""
    limits = limits_of(wiring.hardware)
    worst = int(np.argmax(needs / np.maximum(limits, 1)))
    advice = _HELP[LIMITS[worst]]
    if LIMITS[worst] != "output axons":
        advice = "Lower its fan-in, by pooling or a stride before it"
        can_split = any(projection.can_split for projection in sheet.projections)
        if can_split and wiring.hardware.features.per_layer_parameters.value:
            advice += (
                ', or convert with rewrite="split-fan-in" (--rewrite split-fan-in), which splits '
                "it approximately and measures what changes. With repair=True and data (--repair "
                "--data), it is split and then fitted to the model's own outputs"
            )
    return DoesNotFitError(
        f"{wiring.hardware.name} cannot hold layer '{sheet.owner}': one neuron needs "
        f"{excess(LIMITS[worst], needs[worst], limits[worst])} of a core. {advice}. {_UNMAPPED}"
    )


def too_long_a_wait(hardware: Hardware, sheet: Sheet) -> DoesNotFitError:
    return DoesNotFitError(
        f"{hardware.name} cannot hold layer '{sheet.owner}': some of its input must wait "
        f"{sheet.longest_wait} steps for a longer branch, which takes one for each layer, and the "
        f"limit is {hardware.ranges.max_delay.value}. Let shortcuts skip fewer layers. {_UNMAPPED}"
    )


def _all_cores(hardware: Hardware) -> int:
    assert hardware.mesh is not None
    return hardware.mesh.cores_per_chip * hardware.mesh.max_chips.value


def check_neurons(network: Network, hardware: Hardware) -> None:
    """Refuse more neurons than all cores hold, before any work is spent on the network."""
    neurons = {layer.name: layer.neurons for layer in layers(network)}
    if sum(neurons.values()) > (available := int(limits_of(hardware)[0]) * _all_cores(hardware)):
        raise _too_large(hardware, "neurons", neurons, sum(neurons.values()), available)


def check_cores_exist(hardware: Hardware, cores: Iterable[int]) -> None:
    available = _all_cores(hardware)
    if beyond := [core for core in cores if core >= available]:
        raise NeurosarError(
            f"The mapping uses core {min(beyond):,}; {hardware.name} has 0 to {available - 1:,}."
        )


def too_many_cores(
    wiring: CoreWiring, needs: dict[Sheet, np.ndarray], input_axons: int, cores: int
) -> DoesNotFitError:
    """Explain pieces that take more cores than there are.

    `needs` are [pieces, LIMITS], and `input_axons` counts each axon of the network once.
    """
    available = _all_cores(wiring.hardware)
    limits = limits_of(wiring.hardware) * available
    totals = np.sum([each.sum(0) for each in needs.values()], axis=0)
    if available == 1:
        totals[2] = input_axons
    worst = int(np.argmax(totals / np.maximum(limits, 1)))
    if totals[worst] <= limits[worst]:  # each limit leaves room, but the pieces do not pack
        pieces = {sheet.name: len(each) for sheet, each in needs.items()}
        return _too_large(wiring.hardware, "cores", pieces, cores, available, LIMITS[worst])
    shares = {sheet.name: int(each[:, worst].sum()) for sheet, each in needs.items()}
    return _too_large(wiring.hardware, LIMITS[worst], shares, totals[worst], limits[worst])


def _too_large(
    hardware: Hardware,
    what: str,
    shares: dict[str, int],
    needed: int,
    available: int,
    cause: str = "",
) -> DoesNotFitError:
    assert hardware.mesh is not None
    chips, largest = hardware.mesh.max_chips.value, max(shares, key=shares.__getitem__)
    return DoesNotFitError(
        f"{hardware.name} cannot hold the network: it needs {excess(what, needed, available)} of "
        f"{'the chip' if chips == 1 else f'{chips:,} chips'}. Layer '{largest}' needs the most, "
        f"{amount(what, shares[largest])}. {_HELP[cause or what]}. {_UNMAPPED}"
    )
