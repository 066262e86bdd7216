"""Merges neighbouring host layers, so that no value is rounded or transferred between them."""

import hashlib
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from neurosar.fpga.deployment import cnn_content
from neurosar.fpga.evaluate import activate, operate
from neurosar.fpga.graph import Cnn, CnnLayer, Conv, Gather, Host, Reshape
from neurosar.fpga.importing.draft import Draft
from neurosar.runs.provenance import digest_members


@dataclass(frozen=True, eq=False)
class Chain:
    """Several layers that the host computes in one go. The last one gives the result."""

    inputs: tuple[str, ...]
    cnn: Cnn

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        maps = {name: x.astype(float) for name, x in zip(self.inputs, inputs, strict=True)}
        for layer in self.cnn.layers:
            read = [maps[name] for name in layer.inputs]
            maps[layer.name] = made = activate(layer, operate(self.cnn, layer, read))
        return made

    def as_content(self) -> dict[str, object]:
        return {"inputs": self.inputs, "cnn": cnn_content(self.cnn)}


def merge_host_layers(draft: Draft, whole_numbers: Container[str]) -> None:
    """Merge them in place. `whole_numbers` are layers of indices, which must not be rounded."""
    layers, readers = dict(draft.layers), defaultdict(set)
    for key, layer in layers.items():
        for source in layer.inputs:
            readers[source].add(key)
    outputs, on_host = [key for key in layers if not readers[key]], _on_host(layers, readers)
    owner: dict[str, str] = {}
    for key in filter(on_host.__contains__, reversed(layers)):
        owners = {owner.get(reader) for reader in readers[key]}
        owner[key] = (owners.pop() if len(owners) == 1 else None) or key
    for last in set(owner.values()):
        members, waiting = set(), [last]
        while waiting:
            members.add(key := waiting.pop())
            waiting += [
                source
                for source in set(layers[key].inputs) - members
                if owner.get(source) == last or source in whole_numbers
            ]
        if len(members) > 1:
            _merge(draft, [layers[key] for key in sorted(members, key=int)])
    draft.keep_only_for(*outputs)


def _on_host(layers: dict[str, CnnLayer], readers: dict[str, set[str]]) -> set[str]:
    """The host also does the light work between two of its layers, and writes in any order."""
    found = {key for key, layer in layers.items() if isinstance(layer.operation, Host)}
    leads_there = set(found)
    for key, layer in reversed(layers.items()):
        is_light = not isinstance(layer.operation, Conv)
        if is_light and len(readers[key]) == 1 and readers[key] <= leads_there:
            leads_there.add(key)
    for key, layer in layers.items():
        follows = any(source in found and len(readers[source]) == 1 for source in layer.inputs)
        if follows and (key in leads_there or isinstance(layer.operation, Gather | Reshape)):
            found.add(key)
    return found


def _merge(draft: Draft, members: list[CnnLayer]) -> None:
    *others, last = members
    made = {layer.name for layer in members}
    inputs = tuple(dict.fromkeys(key for each in members for key in each.inputs if key not in made))
    hosts = {each.name: each.operation for each in members if isinstance(each.operation, Host)}
    digest = hashlib.sha256()
    for layer in members:
        digest.update(repr((layer.inputs, layer.activation)).encode())
        digest_members(digest, layer.operation)
    inner = Cnn("host", draft.shape(inputs[0]), (*others, replace(last, activation=None)))
    names = tuple(dict.fromkeys(name for host in hosts.values() for name in host.operators))
    merged = Host(names, Chain(inputs, inner), digest.hexdigest())
    draft.layers[last.name] = replace(last, operation=merged, inputs=inputs)
    draft.labels[last.name] = draft.labels[list(hosts)[-1]]
