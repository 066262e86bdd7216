"""A model in training, as converting would see it now."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from neurosar.compiler.compiling import compile_network
from neurosar.compiler.measuring.activity import measure_activity
from neurosar.compiler.measuring.calibration import calibration_input
from neurosar.compiler.measuring.proof import check_driven
from neurosar.compiler.remapping import MappingPlan
from neurosar.data.sources import make_feed
from neurosar.errors import UnsupportedError
from neurosar.importers.pytorch.calling import styles_of_shapes
from neurosar.importers.pytorch.model import first_that_works
from neurosar.network.graph import Network
from neurosar.network.layers import synapses_of
from neurosar.network.nodes import Synapses
from neurosar.passes.activity import Activity
from neurosar.passes.chip_rules import check_chip_rules
from neurosar.passes.fold import fold
from neurosar.passes.quantise import choose_scales, quantise
from neurosar.passes.scales import Scales, SharedLayer, rows_of
from neurosar.targets import Hardware
from neurosar.training.hooks import Session


class Study:
    """The model in its present state, imported and folded. It fails if the chip cannot run it."""

    def __init__(
        self, session: Session, hardware: Hardware, bits: int, per_channel: bool | None
    ) -> None:
        self.hardware, self.widths = hardware, (bits, per_channel)
        steps = session.settings.steps
        styles = styles_of_shapes(session.forward.shape, steps, 1, session.settings.input_kind)
        with torch.random.fork_rng([]):
            trace = first_that_works(session.model, styles, steps, session.output)
            self.imported, self.calls = trace.network, trace.neurons.calls
            if others := [
                x.name for x in trace.network.populations if x.name not in trace.neurons.populations
            ]:
                raise UnsupportedError(
                    "Training for a chip takes only snnTorch's plain neurons, and those of "
                    f"'{others[0]}' are others. Train without a target, and convert the result."
                )
            self.folded = fold(self.imported)
            check_driven(self.folded, trace)
        check_chip_rules(self.folded, hardware)
        unlabelled = replace(session.training, labels=None, classes=None, preprocessing=None)
        self.samples = calibration_input(self.folded, make_feed(self.folded, unlabelled))

    @cached_property
    def _activity(self) -> Activity:
        return measure_activity(self.folded, self.samples, from_data=True)

    def scales(self) -> list[tuple[SharedLayer, Scales]]:
        return choose_scales(self.folded, self.hardware, self._activity, *self.widths)

    def rounding(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each set of folded synapses: a level's weight [rows, 1], and the rounded weights."""
        _, groups = quantise(self.folded, self.hardware, self._activity, *self.widths)
        rounded = {
            node.name: rows_of(node)
            for group in groups
            for node in group.as_float
            if isinstance(node, Synapses)
        }
        return {
            synapses.name: (size, rounded[synapses.name])
            for layer, scales in self.scales()
            for member in layer.members
            for synapses, size in zip(synapses_of(self.folded, member), scales.sizes, strict=True)
        }

    def converted(self) -> Network:
        plan = MappingPlan.of("auto", self.hardware)
        networks = self.imported, self.folded
        return compile_network(*networks, self.hardware, self.samples, True, *self.widths, [], plan)
