"""The hook that trains a model for one chip."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neurosar.compiler.compiling import check_options
from neurosar.errors import NeurosarError, UnsupportedError
from neurosar.targets import Hardware, load_target
from neurosar.training.chip.energy import energy
from neurosar.training.chip.following import SpikeRecorder
from neurosar.training.chip.levels import moved_weights, synaptic_parameters, unfolded
from neurosar.training.chip.mismatch import MismatchedNeurons
from neurosar.training.chip.study import Study
from neurosar.training.chip.weights import ChipWeights
from neurosar.training.forward import is_spiking
from neurosar.training.hooks import Batch, Hook, Session

_DECAYS = ("beta", "alpha")
_FREE = ("bias", *_DECAYS)
"""Parameters of these names have no bearing on where the levels lie."""


@dataclass
class ForChip(Hook):
    """A hook that trains on a chip's weight levels, under its mismatch and against its energy.

    The levels are those that `neurosar.convert` would choose, and it keeps weights that lie on
    them. The option `target` of `neurosar.train` makes this hook too.

    Attributes:
        target: A built-in chip or a hardware file.
        weight_bits: The width of the weights. The default is the chip's widest.
        per_channel: Whether each channel gets its own scale. The default is that of `convert`.
        energy_weight: The loss grows by this much times the logarithm of an inference's energy.
        quantise: Whether to train on the levels. False leaves the weights real.
        mismatch: Whether to train under mismatch. The default is yes, if the chip has any.
        warm_up: The share of the epochs that pass before the levels are set.

    Raises:
        NeurosarError: The target is no chip, or an option does not suit it.
        UnsupportedError: Training starts with a model that the chip cannot run.
        DoesNotFitError: Training starts with a model that needs more than the chip has.

    Example:
        ```python
        hook = ForChip("loihi2", weight_bits=4, energy_weight=0.1, warm_up=0.5)
        neurosar.train("data.h5", "model.pt", preset="compact", hooks=[hook])
        ```
    """

    target: str | Path | Hardware
    _: KW_ONLY
    weight_bits: int | None = None
    per_channel: bool | None = None
    energy_weight: float = 0.0
    quantise: bool = True
    mismatch: bool | None = None
    warm_up: float = 0.0

    def __post_init__(self) -> None:
        hardware = load_target(self.target)
        if hardware is None:
            raise NeurosarError("Target float has no levels or costs to train for. Choose a chip.")
        check_options(hardware, self.weight_bits, self.per_channel)
        if not 0 <= self.energy_weight < math.inf:
            raise NeurosarError(f"energy_weight must be at least 0, not {self.energy_weight}.")
        if not 0 <= self.warm_up < 1:
            raise NeurosarError(f"warm_up is a share from 0 to below 1, not {self.warm_up}.")
        if self.mismatch and hardware.mismatch is None:
            raise NeurosarError(
                f"{hardware.name} has no mismatch to train under. Choose a chip such as rolls."
            )
        self._hardware = hardware
        self._bits = self.weight_bits or hardware.ranges.weight_bits.value
        self._spread = None if self.mismatch is False else hardware.mismatch

    @contextmanager
    def running(self, session: Session) -> Iterator[None]:
        model, epochs = session.model, session.settings.epochs
        if not is_spiking(model):
            raise UnsupportedError(
                f"{type(model).__name__} holds no snnTorch neurons, so it cannot be trained for a "
                "chip. Leave out the target."
            )
        self._session, self._notes = session, list[str]()
        self._start, self._on_levels = int(self.warm_up * epochs) / epochs, False
        study = self._study()
        network = study.converted()  # which refuses a model that the chip cannot hold
        self._network = network if self.energy_weight else None
        names = synaptic_parameters(model, study.imported)
        self._weights = ChipWeights(model, names, (1 << self._bits - 1) - 1)
        self._recorder = SpikeRecorder(model, study.calls)
        self._neurons = self._spread and MismatchedNeurons(model, study.calls, self._spread)
        with ExitStack() as stack:
            for name, parameter in model.named_parameters():
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                if name.rpartition(".")[2] in _DECAYS and self._must_agree(parameter):
                    parameter.requires_grad_(False)
            if self._network:
                stack.enter_context(self._recorder.attached())
            if self._neurons:
                stack.enter_context(self._neurons.attached())
                stack.callback(self._neurons.restore)
            yield

    def _must_agree(self, decay: torch.Tensor) -> bool:
        """Decays that the chip has only one of would drift apart, in the warm-up too."""
        features = self._hardware.features
        if not features.per_layer_parameters.value:
            return True
        return decay.numel() > 1 and not features.per_neuron_parameters.value

    def _study(self) -> Study:
        return Study(self._session, self._hardware, self._bits, self.per_channel)

    def padded_steps(self, longest: int) -> int:
        """The neurons are followed call by call, so each pass must be as long as the traced one."""
        if not (self._network or self._neurons):
            return 0
        if longest > (settings := self._session.settings).steps:
            self._session = replace(self._session, settings=replace(settings, steps=longest))
            self._recorder.calls = self._study().calls
            if self._neurons:
                self._neurons.calls = self._recorder.calls
        return self._session.settings.steps

    def before_batch(self, done: float) -> None:
        model = self._session.model
        if self.quantise and not self._on_levels and done >= self._start:
            study, self._on_levels = self._study(), True
            self._weights.start_from(
                unfolded(model, study.imported, study.folded, study.rounding())
            )
        if self._on_levels:
            self._freeze(model)
        self._weights.show(self._spread.weight.value if self._spread else 0)
        if self._neurons:
            self._neurons.start()

    def _freeze(self, model: nn.Module) -> None:
        """Gains, statistics and thresholds are folded into the weights, so they must stay."""
        weights = set(self._weights.parameters.values())
        for module in model.modules():
            if getattr(module, "running_var", None) is not None:
                module.eval()
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
                weights.update(module.parameters())  # also those that its weight is computed from
        for name, parameter in model.named_parameters():
            if parameter not in weights and name.rpartition(".")[2] not in _FREE:
                parameter.requires_grad_(False)

    def penalty(self, batch: Batch) -> torch.Tensor | float:
        if self._network is None:
            return 0.0
        inputs = batch.inputs.expand(self._session.settings.steps, *batch.inputs.shape[1:])
        joules = energy(self._network, inputs, self._recorder.take(), batch.lengths)
        return self.energy_weight * (joules.clamp(min=1e-18) / 1e-6).log()

    def after_batch(self) -> None:
        self._weights.absorb()

    def finalise(self, model: nn.Module) -> None:
        name = self._hardware.name
        if self._spread:
            self._notes.append(
                f"Trained under the mismatch of {name}. The scores here are without it; simulate "
                "gives them over many chips."
            )
        if not self.quantise:
            return
        moved = {
            layer.node.name: moved_weights(layer, scales)
            for layer, scales in self._study().scales()
        }
        total = sum(count for _, count in moved.values())
        rounded = ", ".join(f"{m:,} of {count:,} in '{n}'" for n, (m, count) in moved.items() if m)
        self._notes.append(
            f"Of the {total:,} weights on {name}, converting to {self._bits} bits will still round "
            f"{rounded}. docs/train-for-chip.md says which cannot be trained on levels."
            if rounded
            else f"All {total:,} weights on {name} lie on its {self._bits}-bit levels."
        )

    def notes(self) -> list[str]:
        return self._notes

    def state_dict(self) -> dict[str, Any]:
        return {"on_levels": self._on_levels, **self._weights.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._on_levels = state["on_levels"]
        self._weights.load_state_dict(state)
