"""From a point to the steps that measure it.

A point's settings are those that its steps take. The others do not apply to it, such as
`weight_bits` on `float`, so points that differ only in them are one point.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from neurosar import targets
from neurosar.compiler.compiling import check_options, runs_sigma_delta
from neurosar.data.event_files import holds_events
from neurosar.errors import NeurosarError
from neurosar.fpga.design_file import load_design
from neurosar.fpga.methods import METHODS, TENSORRT
from neurosar.fpga.search.request import COMPOSITE_METHODS, FFT_METHODS
from neurosar.models.catalogue import BASELINES, MODELS, choose, fetch
from neurosar.runs.task_metrics import OwnMetrics
from neurosar.sar.catalogue import DEFAULT_PRESET, PRESETS
from neurosar.sweeps import fpga_work, work
from neurosar.sweeps.file import Synthetic
from neurosar.sweeps.held import Held
from neurosar.sweeps.settings import TRAINING, Point, names_a_file, names_an_object
from neurosar.sweeps.steps import Source, Step
from neurosar.targets.files import kind_of
from neurosar.targets.fpga import load_fpga

_METHODS = {name: name for name in ("auto", *METHODS, TENSORRT)}
_TAKERS = {"fft_size": FFT_METHODS, "p": COMPOSITE_METHODS, "spectra": set(METHODS) - {"direct"}}


class Unsuited(Exception):
    """A model and a target that a grid pairs, and that do not go together."""


@dataclass(frozen=True, eq=False)
class Planned:
    settings: Point
    """The settings that apply to the point, with None for those that are not set."""
    steps: list[Step]
    """Where several steps give the same figure, that of the last one counts."""
    spare: set[str]
    """Settings that it would take if it had data, or if it had none."""


class Planner:
    """Reads each file once, however many points name it."""

    def __init__(
        self, synthetic: Synthetic | None, objects: Mapping[str, Any], metrics: OwnMetrics | None
    ) -> None:
        self.objects, self.held = objects, cache(self._held)
        self.metrics = Held.of_code(dict(metrics)) if metrics else None
        self.holds_events = cache(holds_events)
        self.files: list[Path] = []
        self.source = cache(self._source)
        self.hardware = cache(targets.load_target)
        self.kind_of = cache(kind_of)
        self.fpga = cache(load_fpga)
        self.design = cache(load_design)
        self.require_test_part = cache(work.require_test_part)
        self.require_unseen = cache(work.require_unseen)
        self.stand_in: Step | None = None
        if synthetic:
            self.stand_in = Step("synthetic", work.synthetic, dict(synthetic), "synthetic.h5")

    def _source(self, given: str, is_code: bool = False) -> Source:
        source = Source.of(given, is_code)
        self.files += source.stamps
        return source

    def _held(self, name: str, is_data: bool, batch_first: bool | None) -> Held:
        if name not in self.objects:
            raise NeurosarError(f"{name} stands for an object, which only Python can pass.")
        given = self.objects[name]
        return Held.of_data(given, batch_first) if is_data else Held.of_code(given)

    def plan(self, point: Point) -> Planned:
        plan = _Plan(self, point)
        steps = plan.steps()
        return Planned(plan.taken, steps, plan.spare)


class _Plan:
    def __init__(self, planner: Planner, point: Point) -> None:
        self.planner, self.point = planner, point
        self.taken: Point = {}
        self.spare: set[str] = set()

    def take(self, name: str) -> Any:
        """Note that a setting applies, and give its value or the Source of its file."""
        value = self.taken[name] = self.point.get(name)
        if names_an_object(value):
            is_data = name in ("data", "test")
            return self.planner.held(value, is_data, self.take("batch_first") if is_data else None)
        return self.planner.source(value, name == "model") if names_a_file(name, value) else value

    def take_all(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.take(name) for name in names}

    def steps(self) -> list[Step]:
        target = self.point.get("target")
        if target and self.planner.kind_of(target) == "fpga":
            return self.on_fpga()
        if self.point.get("checkpoint"):
            return self.on_chip(self.take("checkpoint"))
        is_spiking = self.model_name() not in BASELINES
        is_for_chip = target not in (None, "float")
        if not is_spiking and is_for_chip:
            self.require_sigma_delta(str(target))
        trained = self.training(for_chip=is_spiking and target is not None)
        if not (is_spiking or is_for_chip):
            return [trained]
        return [trained, *self.on_chip(trained)] if self.take("target") else [trained]

    def require_sigma_delta(self, target: str) -> None:
        """A built-in CNN goes onto a chip only where the grid asks for that."""
        reason = f"{self.model_name()} has no spiking neurons for {Path(target).name}"
        if not runs_sigma_delta(self.planner.hardware(target)):
            raise Unsuited(reason)
        if self.point.get("max_changed") is None:
            raise Unsuited(f"{reason}, and no 'max_changed' to make a sigma-delta network of it")

    def model_name(self) -> str:
        model, preset = self.point.get("model"), self.point.get("preset")
        if model is None and self.point.get("weights") is None:
            return fetch(PRESETS, preset or DEFAULT_PRESET, "preset").model
        if model is not None and not names_a_file("model", model):
            choose(MODELS, model, "built-in model")
        return model or ""

    @property
    def has_data(self) -> bool:
        """`data: none` turns down the stand-in too."""
        return bool(self.point.get("data", self.planner.stand_in))

    def data(self) -> Source | Held | Step:
        if not (found := self.has_data and (self.take("data") or self.planner.stand_in)):
            raise NeurosarError("The sweep has no data. Give --data, or 'data' in its grid.")
        return found

    def scored(self) -> Source | Held | Step:
        """The samples to score on."""
        found = self.take("test") or self.data()
        if self.point.get("checkpoint") and isinstance(found, Source):
            self.planner.require_unseen(*map(self.point.get, ("checkpoint", "data", "test")))
        elif isinstance(found, Held) and found.has_labels and not self.point.get("test"):
            raise work.lacks_test("The data", self.point["checkpoint"])
        return found

    def reading(self, *data: object) -> dict[str, Any]:
        """How to read the data. Unless it bins events, a step time only prices a run."""
        found = self.take_all(["batch_first"] * any(isinstance(each, Held) for each in data))
        return found | self.take_all(["step_time"] * any(map(self.has_events, data)))

    def has_events(self, data: object) -> bool:
        if isinstance(data, Source):
            return self.planner.holds_events(Path(data.given))
        return isinstance(data, Held) and data.has_events

    def arguments(self, model: str) -> dict[str, Any] | None:
        arguments = dict(self.take("arguments") or {})
        if model == "siamese" and (fusion := self.take("fusion")):
            arguments["fusion"] = work.checked_fusion(fusion)
        if model in BASELINES and (dilation := self.take("dilation") or 1) > 1:
            arguments |= {"dilated": True, "p": dilation}
        return arguments or None

    def seed(self) -> int:
        return self.take("seed") or 0

    def chip(self) -> tuple[Source | None, targets.Hardware | None]:
        """Give the target's file and the hardware that it describes. `float` has neither."""
        self.take("target")
        target = self.point.get("target") or "float"
        hardware = self.planner.hardware(target)
        file = self.planner.source(str(targets.target_path(target))) if hardware else None
        return file, hardware

    def weight_options(self, hardware: targets.Hardware) -> dict[str, Any]:
        options = self.take_all(["weight_bits", "per_channel"])
        try:
            check_options(hardware, **options)
        except NeurosarError as error:
            raise Unsuited(str(error).removesuffix(".")) from None
        return options

    def training(self, for_chip: bool = False, for_fpga: bool = False) -> Step:
        model, data, test = self.model_name(), self.data(), self.take("test")
        if not (test or isinstance(data, Step)):
            self.planner.require_test_part(data.given if isinstance(data, Source) else None)
        settings = self.take_all([*TRAINING, *["steps"] * (model not in BASELINES)])
        work.check_training(self.point.get("preset"), settings, self.planner.metrics)
        arguments = {
            **self.take_all(["preset", "model", "weights", "model_output", "readout"]),
            **self.take_all(["input_shape"] * self.has_events(data)),
            **self.reading(data, test),
            "metrics": self.planner.metrics,
            **settings,
            "data": data,
            "test": test,
            "arguments": self.arguments(model),
            "seed": self.seed(),
            "threads": self.take("threads") or 1,
            "device": self.take("device") or "cpu",
        }
        if for_chip:
            target, hardware = self.chip()
            if hardware and self.take("train_for_target"):
                arguments |= {"target": target, "energy_weight": self.take("energy_weight")}
                arguments["weight_bits"] = self.weight_options(hardware)["weight_bits"]
                arguments["mismatch"] = self.take("mismatch") if hardware.mismatch else None
        if for_fpga and self.take("train_for_target"):
            arguments |= {"target": self.fpga(), "bits": self.take("bits")}
        return Step("train", work.train, arguments, "model.pt")

    def on_chip(self, checkpoint: Source | Step) -> list[Step]:
        target, hardware = self.chip()
        converting: dict[str, Any] = {"checkpoint": checkpoint, "target": target}
        if names_a_file("model", self.point.get("model")):
            converting["model"] = self.take("model")
        if isinstance(checkpoint, Source):
            converting |= self.take_all(
                ["steps", "input_shape", "input_kind", "dt", "reset", "exporter", "neuron"]
            )
            converting |= self.take_all(["snntorch_version", "model_output", "readout"])
            converting["arguments"] = self.arguments("") if "model" in converting else None
        if hardware:
            converting |= self.weight_options(hardware) | self.take_all(["rewrite", "backend"])
            converting |= {"data": self.data(), "mapping": hardware.cores and self.take("mapping")}
            converting |= self.reading(self.data())
            if isinstance(checkpoint, Source) or self.model_name() not in MODELS.keys() - BASELINES:
                converting |= self.take_all(["max_changed"])
        function = {"readout": x} if isinstance(x := self.take("readout"), Held) else {}
        converting |= function  # which no file holds
        network = Step("convert", work.convert, converting, "network.h5")
        simulating = {
            "network": network,
            "data": self.scored(),
            "seed": self.seed(),
            "limit": self.take("limit"),
            "metrics": self.planner.metrics,
            **self.reading(self.scored()),
            **function,
            "backend": self.take("backend"),
        }
        if self.has_events(self.scored()):
            simulating |= {"is_binned": True, "steps": self.take("steps")}
        if hardware and hardware.mismatch:
            simulating |= self.take_all(["mismatch", "mismatched_chips"])
        run = Step("simulate", work.simulate, simulating, "run.h5")
        is_timed = hardware and hardware.cores and self.point.get("mapping") != "none"
        return [network, run, *(self.pricing(run) if is_timed else [])]

    def pricing(self, run: Step) -> list[Step]:
        """A run serves every operating point, and prices itself flat out or in real time."""
        point = self.take_all(["rate", "step_time", "port"])
        if run.arguments.get("is_binned"):  # its own step prices it in real time
            point["step_time"] = None
        is_usual = all(value is None for value in point.values())
        return [] if is_usual else [Step("price", work.price, {"run": run, **point})]

    def cnn(self) -> dict[str, Any]:
        """The model for an FPGA: from a checkpoint, trained on the data, or else untrained."""
        model, trains = self.point.get("model"), self.has_data
        if self.point.get("checkpoint"):
            return self.take_all(["checkpoint", "model", "arguments", "input_shape"])
        if trains or model is None or model in MODELS:
            model = self.model_name()
        if model in MODELS and model not in BASELINES:
            raise Unsuited(f"{model} is a spiking network, and an FPGA takes CNNs")
        if not trains:
            self.spare |= {*TRAINING, "preset", "seed", "threads", "device"}
            self.spare |= {"data", "test", "limit", "max_changed", "train_for_target"}
            untrained = self.take_all(["model", "arguments", "input_shape"])
            untrained["model"] = untrained["model"] or model
            if model in BASELINES and self.take("classes"):
                if not untrained["input_shape"]:
                    raise NeurosarError("'classes' goes with an 'input_shape', such as 1x128x128.")
                untrained |= {"classes": self.point["classes"], "arguments": self.arguments(model)}
            return untrained
        self.spare |= {"input_shape", "classes"}
        own = self.take("model") if names_a_file("model", model) else None
        return {"checkpoint": self.training(for_fpga=True), "model": own}

    def fpga(self) -> Source:
        self.take("target")
        self.planner.fpga(self.point["target"])
        return self.planner.source(str(targets.target_path(self.point["target"])))

    def on_fpga(self) -> list[Step]:
        cnn = self.cnn()
        emulating = dict(cnn)
        emulating["target"] = self.fpga()
        method = choose(_METHODS, self.take("method") or "auto", "method")
        pins = [name for name, takers in _TAKERS.items() if method in ("auto", *takers)]
        emulating |= self.take_all(["design", "objective", "batch", "bits", *pins])
        emulating["method"] = method
        if design := emulating["design"]:
            self.planner.design(design.given)
        if self.has_data or (self.point.get("checkpoint") and self.point.get("test")):
            emulating |= {"data": self.scored(), **self.take_all(["limit", "max_changed"])}
            emulating |= {"readout": self.take("readout"), "metrics": self.planner.metrics}
            emulating["calibration"] = self.data() if self.has_data and self.take("test") else None
        step = Step("emulate", fpga_work.emulate, emulating, "run.h5")
        steps = [need for need in step.needs if need.kind == "train"]
        steps += [] if method == TENSORRT else [step, *self.pricing(step)]
        if self.take("repeats"):
            shared = ("method", "fft_size", "p", "data", "limit")
            steps.append(self.timing(cnn | {name: emulating.get(name) for name in shared}))
        elif method == TENSORRT:
            raise Unsuited("tensorrt is only timed, so it needs 'repeats'")
        return steps

    def timing(self, arguments: dict[str, Any]) -> Step:
        from neurosar.sweeps import timing_work  # which loads torch

        arguments |= {"repeats": self.take("repeats"), "threads": self.take("threads") or 1}
        arguments["device"] = self.take("device") or "cpu"
        arguments["has_tensorrt"] = arguments["method"] == TENSORRT and bool(find_spec(TENSORRT))
        return Step("time", timing_work.time, arguments, alone=True)
