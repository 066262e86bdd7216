"""Giving a NIR graph's neurons the dynamics of the model that it was exported from."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.findings import Finding
from neurosar.importers.nir_description import Description, Settings
from neurosar.importers.nir_exporters import EXPORTERS, SNNTORCH_DT, Exporter
from neurosar.importers.nir_neurons import NEURONS, Firing
from neurosar.network.validate import check_dt

AS_WRITTEN = "as-written"
_RESETS = "subtract", "zero", "none"
_WITH_EXPORTER = "snntorch-subtract", "snntorch-zero"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "reset": (" or ".join(_RESETS), lambda x: isinstance(x, str) and x in _RESETS),
    "reset_delay": ("True or False", lambda x: isinstance(x, bool)),
    "norm_input": ("True or False", lambda x: isinstance(x, bool)),
    "max_spikes": ("a whole number from 1", lambda x: _is_number(x) and x >= 1 and x % 1 == 0),
    "min_v_mem": ("a number or None", lambda x: x is None or _is_number(x)),
    "v_reset": ("a number", _is_number),
    "time_scaling_factor": ("a number above 0", lambda x: _is_number(x) and x > 0),
    "bias": ("a number, or one for each neuron", lambda x: all(map(_is_number, np.ravel(x)))),
}
"""What a user can say of the neurons, each with the values that it takes."""


class _Told:
    """The user's options, for all nodes or as NODE.OPTION. It keeps what was asked of them."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for key, value in options.items():
            if (option := str(key).rpartition(".")[2]) not in _OPTIONS:
                raise NeurosarError(f"neuron (--neuron) takes {', '.join(_OPTIONS)}, not '{key}'.")
            if not _OPTIONS[option][1](value):
                raise NeurosarError(f"{key} is {_OPTIONS[option][0]}, not {value!r}.")
        self.options, self.unused = options, set(options)
        self.assumed: dict[str, None] = {}

    def ask(self, name: str, option: str, default: Any) -> Any:
        self.unused -= {f"{name}.{option}", option}
        for key in (f"{name}.{option}", option):
            if key in self.options:
                return self.options[key]
        self.assumed[f"{option}={default}"] = None
        return default


def restore(
    graph: Description,
    metadata: Settings,
    dt: float | None,
    exporter: str | None,
    reset: str | None,
    options: Mapping[str, Any],
) -> tuple[float, list[str]]:
    """Rewrite the graph's neurons in place. Return the length of a step, and notes on them."""
    exporter, options = _understood(exporter, reset, options)
    tool, is_ours = EXPORTERS.get(exporter or ""), "readout" in metadata
    if exporter == "neurosar" and not is_ours:
        raise NeurosarError("neurosar did not write this graph. Name the exporter that did.")
    if tool and is_ours:
        raise NeurosarError(f"{tool.title} did not write this graph: neurosar did. Leave it out.")
    dt = _step(dt, metadata, tool)
    for name in graph.nodes:
        is_recurrent = f"{name.removesuffix('lif')}w_rec" in graph.targets(name)
        graph.nodes[name] |= {"firing": Firing(), "is_recurrent": is_recurrent}
    if tool:
        return dt, _as_exported(graph, dt, tool, _Told(options))
    if is_ours:
        return dt, [f"NIR's equations are stepped by forward Euler with dt = {dt:g}."]
    note = (
        f"NIR's equations are stepped by forward Euler with dt = {dt:g}, and a spike resets the "
        "voltage at once. A model trained with a subtractive reset or with exp(-dt / tau) as its "
        "decay behaves differently: NIR does not record either."
    )
    findings = [] if exporter else _suspicions(graph, dt)
    for name, fields in (_restored(graph, SNNTORCH_DT, EXPORTERS["snntorch"]) or {}).items():
        graph.nodes[name] |= fields | {"firing": Firing()}  # its infinite times cannot be stepped
    return dt, [note, *findings]


def _understood(
    exporter: str | None, reset: str | None, options: Mapping[str, Any]
) -> tuple[str | None, Mapping[str, Any]]:
    """The exporter and the options, with what `reset` says of either."""
    exporter = None if exporter is None else str(exporter).lower()
    if exporter in ("lava", "lava-dl", "slayer"):
        raise UnsupportedError(
            "lava-dl 0.6 has no NIR exporter, so what this graph lacks is unknown. Convert the "
            f"file from SLAYER's export_hdf5, or give exporter (--exporter) as {AS_WRITTEN}."
        )
    if exporter not in (None, *(known := (*EXPORTERS, "neurosar", AS_WRITTEN))):
        raise NeurosarError(
            f"exporter (--exporter) is {' or '.join(known)}, not '{exporter}'. The last takes "
            "NIR's equations as they stand, and restores nothing."
        )
    if reset not in (None, *(resets := (*_RESETS, *_WITH_EXPORTER, AS_WRITTEN))):
        raise NeurosarError(f"reset (--reset) is {' or '.join(resets)}, not '{reset}'.")
    if not isinstance(options, Mapping):
        raise NeurosarError("neuron is a dict, such as {'min_v_mem': -1}.")
    if reset and reset not in _RESETS:
        implied, kind = (reset, None) if reset == AS_WRITTEN else reset.split("-")
        if exporter not in (None, implied):
            raise NeurosarError(f"reset '{reset}' does not go with exporter '{exporter}'.")
        exporter, reset = implied, kind
    options = {"reset": reset, **options} if reset else options
    if options and exporter not in EXPORTERS:
        raise NeurosarError(
            f"What {' and '.join(map(str, options))} must restore depends on the tool that wrote "
            f"the graph. Give exporter (--exporter): {' or '.join(EXPORTERS)}."
        )
    return exporter, options


def _step(dt: float | None, metadata: Settings, tool: Exporter | None) -> float:
    written = np.asarray(metadata["dt"]).item() if "dt" in metadata else None
    step: Any = next((each for each in (dt, written, tool and tool.dt) if each is not None), None)
    check_dt(step)
    if written is not None and not np.isclose(written, step, atol=0):
        raise NeurosarError(
            f"The graph was written for dt = {written}, not {step:g}. Pass that or, to step it "
            "differently, remove dt from its metadata."
        )
    return step


def _restored(
    graph: Description, dt: float, tool: Exporter, told: _Told | None = None
) -> dict[str, Settings] | None:
    """The new fields of each neuron node, or None if this tool cannot have written them."""
    found, ask = {}, (told or _Told({})).ask
    for name, node in graph.nodes.items():
        if node["type"] not in NEURONS:
            continue
        if tool.writes and node["type"] not in tool.writes:
            return None
        try:
            with np.errstate(all="ignore"):
                fields = tool.restore(node, dt, partial(ask, name))
        except (LookupError, TypeError, ValueError):  # which its translation names
            return None
        if fields is None:
            return None
        found[name] = fields
    return found if any(found.values()) else None


def _as_exported(graph: Description, dt: float, tool: Exporter, told: _Told) -> list[str]:
    restored = _restored(graph, dt, tool, told)
    if restored is None and _restored(graph, tool.dt, tool):
        raise NeurosarError(
            f"{tool.title} writes for dt = {tool.dt:g}, not {dt:g}, in this graph. Pass that."
        )
    if restored is None:
        raise NeurosarError(
            f"{tool.title} did not write this graph with dt = {dt:g}, or its neurons have settings "
            "that cannot be restored. Check dt and the exporter, or convert the module itself."
        )
    if told.unused:
        raise NeurosarError(
            f"No neuron of this graph from {tool.title} takes {min(told.unused)}. Leave it out, or "
            f"check the node's name; they are {', '.join(restored)}."
        )
    for name, fields in restored.items():
        graph.nodes[name] |= fields
    notes = [f"The neurons are stepped and reset as {tool.title}'s are, with dt = {dt:g}."]
    if "reset=subtract" in told.assumed:
        text = (
            f"{tool.title} writes every reset as one to zero. The neurons subtract their "
            "threshold, as is its default. Give reset (--reset): subtract to confirm that, or zero."
        )
        notes.append(Finding("unknown-reset", text))
    doubts = []
    if told.assumed:
        doubts.append(
            f"The graph does not show all settings, so these defaults of {tool.title} are assumed: "
            f"{', '.join(told.assumed)}. Give the model's own with neuron (--neuron)."
        )
    if tool.beyond_repair:
        doubts.append(
            f"Its export leaves out {tool.beyond_repair}. Nothing can restore those, so the "
            "network differs from a model that has them."
        )
    return notes + [Finding("assumed-neurons", " ".join(doubts))] * bool(doubts)


def _suspicions(graph: Description, dt: float) -> list[Finding]:
    """Say which lossy exporters may have written a graph that names none."""
    likely = [
        name
        for name, tool in EXPORTERS.items()
        if _restored(graph, dt, tool) or _restored(graph, tool.dt, tool)
    ]
    text = (
        "The graph runs as written, with NIR's reset to zero. But it looks like an export of "
        f"{' or '.join(EXPORTERS[name].title for name in likely)}, whose neurons compute something "
        f"else than is written. Give exporter (--exporter): {' or '.join(likely)}, or {AS_WRITTEN} "
        "to confirm NIR's equations."
    )
    if "snntorch" in likely:
        text += (
            " For snnTorch, reset (--reset) says it all: snntorch-subtract for its default "
            f"neurons, snntorch-zero for reset_mechanism='zero', or {AS_WRITTEN}."
        )
        return [Finding("unknown-reset", text)]
    return [Finding("unknown-exporter", text)] if likely else []
