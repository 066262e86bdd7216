"""What the user asked of the search, and which methods that leaves for a layer."""

from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar, get_args

from neurosar.errors import NeurosarError
from neurosar.fpga.design import Design, Dram, FftEngine, Spectra, Words
from neurosar.fpga.graph import ConvShape
from neurosar.fpga.methods import COMPOSITE_METHODS, FFT_METHODS, METHODS
from neurosar.fpga.resources import as_built, check_fits, dram_of
from neurosar.fpga.schedule.array_layout import suits_winograd
from neurosar.fpga.schedule.fft_layout import SMALLEST_PERIOD
from neurosar.models import catalogue
from neurosar.targets.fpga import Fpga

Option = TypeVar("Option")

AUTO = "auto"
FFT_SIZES: tuple[int, ...] = get_args(FftEngine.model_fields["size"].annotation)
BATCHES = (1, 2, 4, 8, 16, 32)
"""These are the sizes that `batch="auto"` tries."""
MAX_BATCH = 4096

_SHARING = (2, 4, 8)


def one_of(name: str, value: object, allowed: tuple[Option, ...]) -> Option:
    """Returns the option that a user's value names, however it is spelt, or refuses it."""
    spelt = catalogue.spelt(value) if isinstance(value, str) else value
    if isinstance(value, bool) or spelt not in allowed:
        raise NeurosarError(f"{name} is {value!r}. Choose from {', '.join(map(str, allowed))}.")
    return allowed[allowed.index(spelt)]


@dataclass(frozen=True, eq=False)
class Request:
    """The checked settings of one search. `fft_size`, `p` and `design` are None unless pinned."""

    fpga: Fpga
    dram: Dram
    objective: str
    batches: tuple[int, ...]
    words: Words
    fft_size: int | None
    p: int | None
    spectra: tuple[Spectra, ...]
    design: Design | None
    is_checked: bool = False
    """Whether the plans will be tried on images."""

    @classmethod
    def of(
        cls,
        fpga: Fpga,
        *,
        objective: str = "latency",
        batch: int | str = 1,
        words: Words | None = None,
        fft_size: int | None = None,
        p: int | None = None,
        spectra: str | None = None,
        design: Design | None = None,
        is_checked: bool = False,
    ) -> "Request":
        if fft_size is not None:
            fft_size = one_of("fft_size", fft_size, FFT_SIZES)
        if p is not None:
            largest = (fft_size or FFT_SIZES[-1]) // SMALLEST_PERIOD
            p = one_of("p", p, tuple(1 << bits for bits in range(largest.bit_length())))
        fpga = as_built(fpga, design)
        if design:
            check_fits(design, fpga)
            if words and words != design.words:
                raise NeurosarError(
                    f"The design's words have {design.words} bits, and {words} were asked for. "
                    "Leave out the widths, or edit the design."
                )
        kinds = get_args(Spectra)
        return cls(
            fpga,
            dram_of(fpga),
            one_of("objective", objective, ("latency", "energy")),
            _batches(batch),
            design.words if design else words or Words(),
            fft_size,
            p,
            kinds if spectra is None else (one_of("spectra", spectra, kinds),),
            design,
            is_checked,
        )

    @property
    def auto_methods(self) -> tuple[str, ...]:
        """Unless images will check them, transforms need the guard bits that `Words.of` gives."""
        words = self.words
        for_maps, for_weights = Words.of(words.activation), Words.of(words.weight)
        has_guards = (
            words.spectrum >= for_maps.spectrum
            and words.transformed >= for_weights.transformed
            and words.twiddle >= min(for_maps.twiddle, for_weights.twiddle)
        )
        return METHODS if self.is_checked or has_guards else ("direct",)

    def methods_for(self, shape: ConvShape, method: str) -> tuple[str, ...]:
        """Lists the methods for a layer. One that the method cannot take runs `direct`."""
        tried = self.auto_methods if method == AUTO else (method,)
        return tuple(each for each in tried if _takes(each, shape)) or ("direct",)

    def sharing(self, method: str) -> tuple[int, ...]:
        """Lists the values of p that a method may use."""
        if method in COMPOSITE_METHODS:
            return (self.p,) if self.p else _SHARING
        return (1,) if self.p in (None, 1) else ()

    def check_applies(self, method: str) -> None:
        """Refuses a setting that the method would ignore."""
        ignored = {
            "fft_size": self.fft_size and method not in FFT_METHODS,
            "p": not self.sharing(method),
            "spectra": len(self.spectra) == 1 and method == "direct",
        }
        for setting, is_ignored in ignored.items():
            if is_ignored and method != AUTO:
                raise NeurosarError(f"{method} takes no {setting}. Leave it out.")


def _batches(batch: int | str) -> tuple[int, ...]:
    if isinstance(batch, str) and batch.strip().lower() == AUTO:
        return BATCHES
    if not isinstance(batch, Integral) or not 1 <= int(batch) <= MAX_BATCH:
        raise NeurosarError(
            f"batch is {batch!r}, and must be 'auto' or a whole number from 1 to {MAX_BATCH:,}."
        )
    return (int(batch),)


def _takes(method: str, shape: ConvShape) -> bool:
    if method in FFT_METHODS:
        return max(shape.rows.phase_taps, shape.columns.phase_taps) > 1
    return method == "direct" or suits_winograd(shape)
