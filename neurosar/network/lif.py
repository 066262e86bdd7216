"""The built-in neuron model, leaky integrate-and-fire, in floats and in a chip's integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from neurosar.errors import UnsupportedError
from neurosar.network.neurons import Neurons, State, Step
from neurosar.network.nodes import (
    DECAY_BITS,
    DECAY_ONE,
    INPUT_SHIFT,
    LARGEST_THRESHOLD,
    STATE_LIMIT,
    zero,
)
from neurosar.network.shapes import compact, per_channel
from neurosar.targets import Hardware

LIF_PARAMETERS = ("alpha", "beta", "threshold", "bias", "current_bias")
Reset = Literal["none", "zero", "subtract", "blank"]
Role = Literal["subtract", "at once", "none", "above", "bias", "end", "padding"]


@dataclass(frozen=True, eq=False, kw_only=True)
class LIF(Neurons):
    """Leaky integrate-and-fire neurons with current u and voltage v, both 0 at the first step.

        above = v > threshold                         (v of the step before)
        u = alpha * u + sum(sources) + current_bias
        v = beta * v + u + bias
        spike = v > threshold

    reset      reset_delay=True                       reset_delay=False
    zero       where above, v = 0 before the decay    where spike, v = 0
    blank      where above, v = 0 before the test     (not allowed)
    subtract   v -= above * threshold before the      the same, and after the test
               test                                   v -= (spike - above) * threshold
    """

    beta: np.ndarray
    threshold: np.ndarray
    alpha: np.ndarray = field(default_factory=zero)
    bias: np.ndarray = field(default_factory=zero)
    current_bias: np.ndarray = field(default_factory=zero)
    reset: Reset = "zero"
    reset_delay: bool = False
    added: bool = False
    """Whether compiling made these neurons, so that they are counted apart."""
    keeps_ties: bool | None = field(default=None, metadata={"added_later": True})
    """Whether `threshold` is the next number below one that it is enough to reach."""

    state = ("u", "v")

    def __init_subclass__(cls) -> None:
        # Kernels, Lava and NIR would take a subclass for LIF, and pass over its own step.
        if cls.__module__ != __name__:
            raise TypeError("Derive a neuron model from Neurons, not from LIF.")
        super().__init_subclass__()

    def step(self, state: State, arriving: np.ndarray) -> Step:
        threshold, v = self._shifted(self.threshold), state["v"]
        above = v > threshold
        exact_u = self._decayed(state["u"], self.alpha) + self._shifted(
            arriving + self.current_bias
        )
        u = self._wrapped(exact_u)
        if self.reset == "zero" and self.reset_delay:
            v = np.where(above, 0, v)
        active = (u != 0) | (v != 0) | (self.bias != 0)
        drive = u + self._shifted(self.bias)
        if self.reset == "subtract":
            drive = drive - np.where(above, threshold, 0)
        exact_v = self._decayed(v, self.beta) + drive
        v = self._clipped(exact_v)
        overflowed = self.is_integer and (u != exact_u) | (v != exact_v)
        if self.reset == "blank":
            v = np.where(above, 0, v)
        spikes = v > threshold
        if self.reset == "zero" and not self.reset_delay:
            v = np.where(spikes, 0, v)
        elif self.reset == "subtract" and not self.reset_delay:
            v = v - np.where(spikes == above, 0, np.where(spikes, threshold, -threshold))
        return Step(spikes, {"u": u, "v": v}, overflowed, active, u)

    def _decayed(self, x: np.ndarray, keep: np.ndarray) -> np.ndarray:
        return x * keep.astype(np.float32)

    def _shifted(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.float32)

    _wrapped = _clipped = _shifted

    def bounds(self, arriving: np.ndarray, taken: np.ndarray | int = 0) -> Sequence[np.ndarray]:
        """As in `Neurons`. `taken` is what a reset may subtract in a step."""
        one = DECAY_ONE if self.is_integer else 1.0

        def accumulated(per_step: np.ndarray, keep: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                memory = 1 / np.maximum(1 - np.abs(keep) / one, 0)
            return per_step * np.where(per_step > 0, memory, 0)

        current = accumulated(arriving + np.abs(self.current_bias), self.alpha)
        return current, accumulated(current + np.abs(self.bias) + taken, self.beta)

    def peaks(
        self, u: np.ndarray, v: np.ndarray, largest: Callable[[np.ndarray], np.ndarray]
    ) -> Sequence[np.ndarray]:
        current = arriving = largest(u)
        if self.alpha.any():
            arriving = largest(u - self.alpha * np.concatenate([0 * u[:1], u[:-1]]))
        hidden = 0 if self.reset_delay else current + np.abs(self.bias).max()
        return arriving, current, largest(v) + hidden

    def quantised(
        self, scale: np.ndarray, lost: np.ndarray, hardware: Hardware
    ) -> tuple["IntegerLIF", "LIF"]:
        ranges = hardware.ranges
        bias, current_bias = self.bias * scale, self.current_bias * scale
        if not self.alpha.any():
            bias = bias + lost
        elif self.current_bias.any():  # else a correction would cost the layer its stock neurons
            current_bias = current_bias + lost
        highest = min(LARGEST_THRESHOLD, ranges.largest_threshold)
        # One less keeps a tie, unless a reset subtracts it or all layers must share it.
        is_own = hardware.features.per_layer_parameters.value
        lowered = bool(self.keeps_ties and self.reset != "subtract" and is_own)
        exact = {
            "alpha": self.alpha.astype(np.float64) * DECAY_ONE,
            "beta": self.beta.astype(np.float64) * DECAY_ONE,
            "threshold": np.clip(self.threshold * scale - lowered, 0, highest),
            # Only the correction can be cut short: the scale leaves room for the bias itself.
            "bias": np.clip(bias, -ranges.largest_bias, ranges.largest_bias),
            "current_bias": np.clip(current_bias, -ranges.largest_bias, ranges.largest_bias),
        }
        whole: dict[str, Any] = {
            key: compact(np.asarray(np.rint(each), np.int32)) for key, each in exact.items()
        }
        real: dict[str, Any] = {
            key: each / (DECAY_ONE if key in ("alpha", "beta") else scale)
            for key, each in whole.items()
        }
        in_state_units = np.asarray(scale * (1 << INPUT_SHIFT), np.float32)
        return IntegerLIF(**vars(self) | whole, scale=in_state_units), replace(self, **real)

    def may_reset_at_once(self, is_read_out: bool) -> bool:
        """Whether an immediate reset to zero would give the same output as this one's."""
        return bool(np.isinf(self.threshold).all()) or (self.reset == "zero" and not is_read_out)

    def refusal(self, hardware: Hardware, is_read_out: bool) -> str | None:
        if min(self.alpha.min(), self.beta.min()) < 0 or max(self.alpha.max(), self.beta.max()) > 1:
            return "a decay factor lies outside 0 to 1. Use a smaller time step."
        if self.threshold.min() < 0:
            return (
                f"a threshold is negative ({self.threshold.min():g}). Keep thresholds above 0 in "
                "training."
            )
        if not hardware.features.programmable_neurons.value:
            programmable = "or choose a chip with programmable neurons, such as loihi2."
            never_fires = np.isinf(self.threshold).all()
            if self.reset != "zero" and not never_fires:
                kind = (
                    "holds v at zero for a step" if self.reset == "blank" else f"is '{self.reset}'"
                )
                return (
                    f"its reset {kind}, and the chip only resets to zero at once. Train with "
                    f'reset_mechanism="zero" and reset_delay=False, {programmable}'
                )
            if self.reset_delay and is_read_out:
                return (
                    f"its voltage is read before the reset. Use reset_delay=False, {programmable}"
                )
            if self.current_bias.any():
                return f"a bias enters its synaptic current. Train with bias=False, {programmable}"
        if not hardware.features.per_neuron_parameters.value:
            # A threshold for each channel can be had by scaling the channel's weights.
            thresholds = per_channel(self.threshold, self.shape)
            scalable = thresholds is not None and ((thresholds > 0) & np.isfinite(thresholds)).all()
            if compact(self.alpha).size * compact(self.beta).size > 1 or not (
                scalable or compact(self.threshold).size == 1
            ):
                return (
                    "its neurons differ in decay or threshold, and the chip has one of each for a "
                    "layer. Share them, or choose a chip such as loihi2."
                )
        return None

    def with_constant_input(self, constant: np.ndarray) -> "LIF":
        # Without a decaying current, a constant input is the same as a bias of the voltage.
        constant = constant + self.current_bias
        filtered = constant * (self.alpha != 0)
        return replace(
            self,
            current_bias=compact(filtered).astype(np.float32),
            bias=compact(self.bias + (constant - filtered)).astype(np.float32),
        )

    def problem(self) -> str | None:
        if self.reset not in get_args(Reset) or (self.reset == "blank" and not self.reset_delay):
            return f"has the reset '{self.reset}', which is unknown or needs reset_delay"
        for name in LIF_PARAMETERS if self.is_integer else ():
            value = getattr(self, name)
            low = -LARGEST_THRESHOLD if "bias" in name else 0
            high = DECAY_ONE if name in ("alpha", "beta") else LARGEST_THRESHOLD
            if value.dtype.kind != "i" or value.min() < low or value.max() > high:
                return f"needs whole numbers from {low} to {high} as its {name}"
        return None

    @property
    def biases(self) -> Sequence[np.ndarray]:
        return self.bias, self.current_bias

    @property
    def can_idle(self) -> bool:
        return not self.bias.all()

    @property
    def is_stock(self) -> bool:
        has_one_decay = compact(self.beta).size == 1
        return self.reset == "zero" and has_one_decay and not self.current_bias.any()


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerLIF(LIF):
    """LIF in Loihi's arithmetic, as Lava computes it in 32-bit integers. Resets are as in LIF.

        decay(x, keep) = sign(x) * (|x| * keep >> 12)        alpha and beta count 4096ths
        u = wrap(decay(u, alpha) + (sum(sources) + current_bias << 6))
        v = clip(decay(v, beta) + u + (bias << 6))
        spike = v > (threshold << 6)

    wrap adds or takes 2^24, once, if u is outside (-2^23, 2^23]. clip holds v within
    +-(2^23 - 1); it comes after the subtraction before the test, and before a blank reset.
    v / scale is the voltage in the units of the user's model.
    """

    scale: np.ndarray = field(default_factory=lambda: np.ones((), np.float32))
    role: Role | None = field(default=None, metadata={"added_later": True})
    """What they are for, if they are stock parts. In the first four roles u is the membrane."""
    safe_current: int | None = field(default=None, metadata={"added_later": True})
    """The largest |u| that a sample's padding can silence. More counts as an overflow."""

    is_integer = True

    def step(self, state: State, arriving: np.ndarray) -> Step:
        step = super().step(state, arriving)
        if self.safe_current is None:
            return step
        is_unsafe = np.abs(step.state["u"]) > self.safe_current
        return step._replace(overflowed=step.overflowed | is_unsafe)

    def voltage(self, v: np.ndarray) -> np.ndarray:
        return (v / self.scale).astype(np.float32)

    def _decayed(self, x: np.ndarray, keep: np.ndarray) -> np.ndarray:
        return np.sign(x) * (np.abs(x.astype(np.int64)) * keep >> DECAY_BITS)

    def _shifted(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.int64) << INPUT_SHIFT

    def _wrapped(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(np.int32)
        return x - 2 * STATE_LIMIT * ((x > STATE_LIMIT).astype(np.int64) - (x <= -STATE_LIMIT))

    def _clipped(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x.astype(np.int32), 1 - STATE_LIMIT, STATE_LIMIT - 1)


def firing_at(threshold: np.ndarray) -> dict[str, Any]:
    """The fields of a LIF that fires when its voltage reaches this threshold."""
    lowest = np.array(-np.inf, threshold.dtype)  # NumPy 1 would widen to a Python float
    below = np.where(np.isfinite(threshold), np.nextafter(threshold, lowest), threshold)
    return {"threshold": below, "keeps_ties": True}


def only_lif(layers: Sequence[Neurons], taker: str) -> list[LIF]:
    """These layers, for a `taker` that knows no other neuron model."""
    for layer in layers:
        if not isinstance(layer, LIF):
            raise UnsupportedError(
                f"{taker} takes only LIF neurons, and those of '{layer.name}' are "
                f"{type(layer).__name__}. The engine runs them."
            )
    return [layer for layer in layers if isinstance(layer, LIF)]
