"""Choosing a network's readout: from the user's words or function, and from the model itself."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from neurosar.errors import NeurosarError
from neurosar.network import nodes as n
from neurosar.network.graph import Network, once_per_network
from neurosar.network.host_nodes import HOST_ONLY
from neurosar.network.host_work import computed_once
from neurosar.network.neurons import Neurons
from neurosar.network.readout import Readout, called, with_tensors
from neurosar.network.sequences import in_full, sequences
from neurosar.network.shapes import has_classes
from neurosar.network.signature import Signature
from neurosar.network.walks import upstream

Asked = str | Callable[[Any], Any] | Readout | None

_TRIAL_STEPS = 100
_PHRASES: dict[str, dict[str, Any]] = {
    "(time to )?first( spike)?( times?)?|ttfs|latency": {"over": "first-spike"},
    "(each|every|per) step|steps?|stepwise|sequence": {"over": "each-step"},
    "(spike )?counts?|sum": {"over": "sum"},
    "mean|average|(firing |spike )?rate": {"over": "mean"},
    "last( step)?|final": {"over": "last"},
    "max|maximum|largest|peak": {"over": "max"},
    "(class )?map( of classes)?|segmentation": {"task": "map"},
    "class(es|ification)?": {"task": "classes"},
    "regression|values?": {"task": "regression"},
    "population( code)?": {"population": True},
    "voltage|membrane|potential": {"voltage": True},
    "least": {"least": True},
    "function|for|of|a": {},
}
_CHOICES = (
    "Name how the steps are read (count, mean, max, last, first-spike or each-step), what they "
    "give (classes, regression or map), or both, as in 'last regression'. Further words are "
    "population, size=N or classes=N for it, ignore=N for a label, and least."
)


def parsed(words: str) -> dict[str, Any]:
    """The settings that the words of a readout stand for."""
    rest, found = re.sub(r"([\s,_+]|(?<![=:])-)+", " ", words.lower()).strip(), dict[str, Any]()
    while rest or not words.strip():
        if match := re.match(r"(size|classes|ignore) ?[=:] ?(-?\d{1,9})( |$)", rest):
            settings = {match[1]: int(match[2])}
        else:
            for phrase, settings in _PHRASES.items():  # noqa: B007
                if match := re.match(f"({phrase})( |$)", rest):
                    break
        if match is None or any(found.get(key, x) != x for key, x in settings.items()):
            raise NeurosarError(f"There is no readout '{words}'. {_CHOICES}")
        found, rest = found | settings, rest[match.end() :]
    return found


def check_readout(asked: object) -> None:
    if isinstance(asked, str):
        parsed(asked)
    elif not (asked is None or isinstance(asked, Readout) or callable(asked)):
        raise NeurosarError(f"readout takes words or a function, not {asked!r}. {_CHOICES}")


def needs_voltages(asked: Asked) -> bool:
    named = parsed(asked) if isinstance(asked, str) else {}
    return named.get("over") == "max" or "voltage" in named


@dataclass(frozen=True)
class Outlet:
    """What a readout needs to know of a model's output. Training has one without a network."""

    shape: n.Shape
    """That of one step of one sample."""
    signature: Signature = field(default_factory=Signature)
    classes: tuple[str, ...] | None = None
    usual: Readout = field(default_factory=Readout)
    """The model's own readout."""
    chosen: Readout | None = None
    """The one that the user has given it."""
    is_spikes: bool | None = None
    is_read_out: bool = False
    """Whether the host has reduced the steps, so that each of them shows the same value."""

    @property
    def keeps_steps(self) -> bool:
        """Whether what the model returns has an axis of steps."""
        axes = self.signature.result_axes
        return not axes or bool({"steps", "frames"} & set(" ".join(axes).split()))

    def readout(self, asked: Asked = None, steps: int | None = None) -> Readout:
        """The readout that was asked for, or else its own. A function is tried on `steps`."""
        check_readout(asked)
        if isinstance(asked, Readout):
            return asked
        if callable(asked):
            try:
                return _of_function(self, asked, steps or _TRIAL_STEPS)
            except NeurosarError:
                with suppress(Exception):  # x.max(1)[1] also runs on an array, to another end
                    return _of_function(self, partial(with_tensors, asked), steps or _TRIAL_STEPS)
                raise
        return self.chosen or self.usual if asked is None else _of_words(self, asked)


@once_per_network
def outlet_of(network: Network) -> Outlet:
    model, output = _first_output(network)
    return Outlet(
        network.output_shape,
        network.signature.each()[0],
        network.classes,
        _of_the_model(network),
        network.readout if network.readout.words else None,
        gives_spikes(model, output.name),
        output.name in computed_once(model),
    )


def readout_of(network: Network, asked: Asked = None, steps: int | None = None) -> Readout:
    return outlet_of(network).readout(asked, steps or network.steps)


def with_readout(network: Network, asked: Asked, steps: int | None = None) -> Network:
    found = readout_of(network, asked, steps)
    return network if found == network.readout else replace(network, readout=found)


def gives_spikes(model: Network, output: str) -> bool:
    """Whether the output is spikes, perhaps scaled or added up, with no weights behind them."""
    behind = upstream(model.by_name, [output], model.spiking) - model.spiking
    makes_values = n.Synapses, n.Membrane, n.Input, Neurons, *HOST_ONLY
    return not any(isinstance(model[name], makes_values) for name in behind)


def _first_output(network: Network) -> tuple[Network, n.Node]:
    if not network.signature.outputs:
        return network, network[network.output]
    model = network.original or network  # As imported, a route joins them, and the first leads.
    return model, model[model[model.output].sources[0]]


def _of_words(outlet: Outlet, words: str) -> Readout:
    asked, shape, own = parsed(words), outlet.shape, outlet.usual
    over, task = asked.get("over"), asked.get("task", "classes")
    mean_over = outlet.signature.mean_over if task == "regression" else None
    if outlet.is_read_out and over == "each-step":
        raise NeurosarError(
            f"The readout '{words}' needs an output for each step, but the model reduces its "
            "steps itself. Return the steps from forward."
        )
    if outlet.is_read_out or (over == "first-spike" and own.least_wins):
        over = None  # the model has done it
    elif outlet.is_spikes and needs_voltages(words):
        raise NeurosarError(
            f"The readout '{words}' needs voltages, but the output is spikes. Return the voltage "
            "from forward, and convert with this readout, or choose it with output "
            "(--model-output)."
        )
    elif over == "first-spike" and outlet.is_spikes is False:
        raise NeurosarError(
            f"The readout '{words}' needs spikes, but the output is other values. Return the "
            "spikes from forward, and choose them with output (--model-output) when you convert."
        )
    elif over is None and task == "regression":
        over = "each-step" if outlet.keeps_steps else "mean" if mean_over else None
    if task == "map" and (len(shape) < 2 or shape[0] < 2):
        raise NeurosarError(
            f"A map needs an output [classes, ...] with two or more classes, not {list(shape)}. "
            "For any other, give a function as the readout."
        )
    return replace(
        own,
        words=words,
        named_over=over,
        task=task,
        least_wins=own.least_wins or over == "first-spike" or "least" in asked,
        gives_scores=own.gives_scores or "least" in asked,
        population=_population(asked, math.prod(shape)),
        gain=mean_over if mean_over and over != "first-spike" else 1,
        ignored=asked.get("ignore"),
    )


def _population(asked: dict[str, Any], outputs: int) -> int:
    if not asked.keys() & {"population", "size", "classes"}:
        return 1
    count = asked.get("size", asked.get("classes"))
    if asked.get("task") == "map" or (asked.get("task") == "regression" and count is None):
        raise NeurosarError("A map has no populations, and a regression's need size=N.")
    if count is None:
        return 0
    size = asked.get("size") or outputs // max(count, 1)
    if count < 1 or outputs % count or asked.get("classes", outputs // size) * size != outputs:
        raise NeurosarError(
            f"The {outputs} outputs cannot be divided into {count} equal populations, or into ones "
            "of that size. Say which there are, as in readout='population classes=5'."
        )
    return size


def _of_function(outlet: Outlet, function: Callable[[Any], Any], steps: int) -> Readout:
    """Try the function on made-up output, for two numbers of samples, to see what it gives."""
    shape, signature = outlet.shape, outlet.signature
    made_up = np.random.default_rng(0).random((steps, 3, *shape), np.float32)
    two, three = (called(function, signature.result(made_up[:, :n].round())) for n in (2, 3))
    axes = [
        axis for axis, side in enumerate(two.shape) if (side, *three.shape[axis:][:1]) == (2, 3)
    ]
    if len(axes) != 1 or two.dtype.kind not in "buif":
        raise NeurosarError(
            "A readout takes what forward returns, and must give numbers with one axis of "
            f"samples. For 3 samples this one gave {three.dtype} of shape {list(three.shape)}."
        )
    could_be_steps = [axis for axis, side in enumerate(two.shape) if side == steps > 1]
    if outlet.keeps_steps and set(could_be_steps) - {*axes}:
        longer = called(function, signature.result(made_up[[*range(steps), 0], :2].round()))
        axes += [axis for axis in could_be_steps if longer.shape[axis] == steps + 1][:1]
    own = tuple(side for axis, side in enumerate(two.shape) if axis not in axes)
    is_decided = two.dtype.kind != "f" and not has_classes(own)
    task: Any = "map" if math.prod(own) > 1 else "classes"
    return Readout(
        outlet.usual.usual,
        "function",
        "each-step" if len(axes) > 1 else None,
        task if is_decided else "classes" if has_classes(own) else "regression",
        function=function,
        function_shape=own,
        is_decided=is_decided,
        function_axes=tuple(axes),
    )


def _of_the_model(network: Network) -> Readout:
    """The model's sum or last step, in which the least wins if it is the time of a first spike.

    A readout without weights is put to the test: each neuron in turn fires from the first step on,
    and the others only in the last, or never. If that neuron's output is the least, it is a time.
    """
    usual = Readout(network.readout.usual)
    network, output = _first_output(network)
    steps = network.steps or _TRIAL_STEPS
    ends = network.senders | {node.name for node in network.nodes if isinstance(node, n.Membrane)}
    head = upstream(network.by_name, [output.name], ends)
    read = [network[name] for name in head & ends]
    is_open = any(isinstance(network[name], (*HOST_ONLY, n.Delay)) for name in head - ends)
    has_weights = any(isinstance(network[name], n.Synapses) for name in head)
    if not is_open or not has_classes(output.shape) or has_weights or steps == 1:
        return usual
    if any(node.size != output.size for node in read):
        return usual
    tried = np.arange(min(output.size, 8))

    def is_least(others_fire: bool) -> bool:
        fired = np.zeros((steps, len(tried), output.size), np.float32)
        fired[-1] = others_fire
        fired[:, tried, tried] = 1
        known = {node.name: fired.reshape(steps, len(tried), *node.shape) for node in read}
        found = in_full(sequences(network.by_name, known, [output.name], steps)[output.name], steps)
        scores = usual.scores(usual.values(found))
        return bool((scores.argmin(1) == tried).all() and np.ptp(scores, axis=1).all())

    if not is_least(others_fire=True):
        return usual
    return replace(usual, least_wins=True, gives_scores=is_least(others_fire=False))
