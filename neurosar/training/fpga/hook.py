"""The hook that trains a CNN through an FPGA's fixed point."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from neurosar.errors import NeurosarError, UnsupportedError, some_names, whole_number
from neurosar.fpga import search
from neurosar.fpga.datapath import Datapath, calibrate
from neurosar.fpga.design import Words
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.samples import Samples, shape_of
from neurosar.fpga.subject import Subject
from neurosar.targets.fpga import Fpga, load_fpga
from neurosar.training.chip.weights import ChipWeights
from neurosar.training.forward import is_spiking
from neurosar.training.fpga.rounding import Roundings, roundings_of
from neurosar.training.hooks import Hook, Session

_COMPARED_IMAGES = 16


@dataclass
class ForFpga(Hook):
    """A hook that trains a CNN through the rounding of `neurosar.fpga.emulate`.

    Before each epoch the emulator quantises the model as it stands. The epoch then runs on those
    weight levels and on those grids of the maps, and the emulator itself gives the validation and
    test scores. The option `target` of `neurosar.train` makes this hook too.

    Attributes:
        target: A built-in FPGA or a hardware file.
        bits: The width of activations and weights, from 4 to 20.
        warm_up: The share of the epochs that pass in floating point.

    Raises:
        NeurosarError: The target is no FPGA, or an option is out of range.
        UnsupportedError: Training starts with a model or with data that the emulator cannot run.
        DoesNotFitError: Training starts with a model that no design on the FPGA holds.

    Example:
        ```python
        from torch import nn

        cnn = nn.Sequential(nn.Conv2d(2, 4, 3, 4), nn.AdaptiveMaxPool2d(1), nn.Flatten())
        neurosar.train("data.h5", model=cnn.append(nn.Linear(4, 3)), hooks=[ForFpga("zcu102")])
        ```
    """

    target: str | Path | Fpga
    _: KW_ONLY
    bits: int = 8
    warm_up: float = 0.0

    def __post_init__(self) -> None:
        self._fpga, self._words = (
            load_fpga(self.target),
            Words.of(whole_number("bits", self.bits, 4, 20)),
        )
        if not 0 <= self.warm_up < 1:
            raise NeurosarError(f"warm_up is a share from 0 to below 1, not {self.warm_up}.")

    @contextmanager
    def running(self, session: Session) -> Iterator[None]:
        model, epochs = session.model, session.settings.epochs
        data = session.unsplit or session.training  # as `emulate` takes it from the same file
        if is_spiking(model) or data.images is None:
            raise UnsupportedError(
                f"{self._fpga.name} is an FPGA, which runs CNNs on images. For spiking neurons or "
                "sequences, choose a chip such as loihi2."
            )
        self._model, self._shape = model, shape_of(data)
        cnn = import_cnn(model, self._shape)
        self._images = Samples.of(data, Subject(cnn), None, None).survey().ranging
        self._schedule = search.choose(cnn, self._fpga, words=self._words, method="direct")
        own = {f"{name}.weight" for name in self._schedule.plans}
        names = [name for name, x in model.named_parameters() if name in own and x.requires_grad]
        self._weights = ChipWeights(model, names, (1 << self.bits - 1) - 1)
        self._start, self._is_due = int(self.warm_up * epochs) / epochs, True
        self._last: _Study | None = None
        self._attached = ExitStack()
        with self._attached:
            yield

    def _study(self) -> "_Study":
        """Quantises the model as `emulate` would, unless it has not changed since the last time."""
        if self._last is None:
            self._attached.close()
            cnn, schedule = import_cnn(self._model, self._shape), self._schedule
            seen = calibrate(cnn, self._images)
            datapath = Datapath(cnn, schedule.design, schedule.plans, 1, seen)
            compared = self._images[:_COMPARED_IMAGES]
            found = roundings_of(self._model, seen.equalised, datapath.quantised, compared)
            self._last = _Study(datapath, found)
        return self._last

    def before_batch(self, done: float) -> None:
        if self._is_due and done >= self._start:
            roundings, self._is_due = self._study().roundings, False
            self._weights.start_from(roundings.weights)
            self._weights.show()
            self._attached.enter_context(roundings.applied(self._model))

    def after_batch(self) -> None:
        self._weights.absorb()
        self._last = None

    def validating(self) -> AbstractContextManager[object]:
        is_warming_up, self._is_due = self._is_due, True
        return nullcontext() if is_warming_up else self.scoring()

    def finalise(self, model: nn.Module) -> None:
        self._last = None
        self._unmatched = self._study().roundings.unmatched

    def scoring(self) -> AbstractContextManager[object]:
        datapath = self._study().datapath

        def emulated(_: nn.Module, args: tuple, result: Tensor) -> Tensor:
            images = args[0].cpu().numpy().reshape(-1, *self._shape)
            found = torch.from_numpy(datapath.run(images).outputs).to(result)
            found = getattr(found, datapath.cnn.softmax)(1) if datapath.cnn.softmax else found
            return found.reshape(result.shape)

        return self._model.register_forward_hook(emulated)

    def notes(self) -> list[str]:
        scored = (
            f"The scores are those of the emulated {self._fpga.name} at {self.bits} bits, with the "
            f"ranges of {len(self._images)} training images. Emulate with --bits {self.bits}."
        )
        real = (
            f"The weights of {some_names(self._unmatched)} are no single parameter of the model, "
            "so they were trained in floating point, and rounded only for the scores."
        )
        return [scored, *[real] * bool(self._unmatched)]

    def state_dict(self) -> dict[str, Any]:
        return self._weights.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights.load_state_dict(state)


class _Study(NamedTuple):
    datapath: Datapath
    roundings: Roundings
