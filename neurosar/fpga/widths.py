"""Finds the width of every map and layer from the widths in the convolutions' plans."""

from collections.abc import Mapping

from neurosar.fpga.design import Design, Plan
from neurosar.fpga.graph import Cnn


def stretches(cnn: Cnn, plans: Mapping[str, Plan]) -> dict[str, frozenset[str]]:
    """Returns, for each map, the convolutions that write or read its stretch.

    A stretch is all the maps that layers without a plan, such as sums and pools, connect.
    """
    joined = cnn.joined(lambda layer: () if layer.name in plans else layer.inputs)
    touched = {each.name: {each.name, *each.inputs} for each in cnn.layers if each.name in plans}
    return {
        name: frozenset(conv for conv, own in touched.items() if not own.isdisjoint(maps))
        for name, maps in joined.items()
    }


def map_widths(cnn: Cnn, design: Design, plans: Mapping[str, Plan]) -> dict[str, int]:
    """Returns each map's bits, which are those of the narrowest convolution at its stretch."""
    usual = design.words.activation
    if not any(plan.bits for plan in plans.values()):
        return dict.fromkeys(cnn.shapes, usual)
    return {
        name: min((plans[conv].bits or usual for conv in convs), default=usual)
        for name, convs in stretches(cnn, plans).items()
    }


def layer_designs(cnn: Cnn, design: Design, plans: Mapping[str, Plan]) -> dict[str, Design]:
    """Returns the design as each layer uses it. A layer without a plan is as wide as its maps."""
    widths = map_widths(cnn, design, plans) | {name: plan.bits for name, plan in plans.items()}
    return {layer.name: design.at(widths[layer.name]) for layer in cnn.layers}
