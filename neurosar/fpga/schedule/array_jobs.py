"""The stages of direct and Winograd layers. Lanes without a channel stay idle.

The multipliers hold a round of weights, in_lanes for each output lane, while the pixels of all
blocks stream past, and take in the next round meanwhile. A direct layer fills the input lanes with
channels and taps alike. A fused sum and pool take the outputs on their way out.
"""

import numpy as np

from neurosar.fpga.axes import ceil_div
from neurosar.fpga.design import CHANNEL_BITS, ON_CHIP, Dram, Words, factor_bits
from neurosar.fpga.schedule.array_layout import WINOGRAD_ADDITIONS, ArrayLayout, is_depthwise
from neurosar.fpga.schedule.counts import DRAM, STORE, Access
from neurosar.fpga.schedule.nest import parts
from neurosar.fpga.schedule.pipeline import PipelineStage, load_stage, store_stage
from neurosar.fpga.schedule.routes import IN_DRAM, Route

LATENCY = 8
"""Each stage that computes is assumed to take so many cycles to hand a result on."""
_ORDERING_WORDS = Words()
"""Transfers are ordered as at these widths, so that narrower words cannot tip the order."""


class _Jobs:
    """Lists the jobs of each stage of one layer."""

    def __init__(
        self, layout: ArrayLayout, words: Words, dram: Dram, route: Route, kept: float
    ) -> None:
        self.layout, self.words, self.dram, self.nest = layout, words, dram, layout.nest
        self.route, self.kept = route, kept
        self.tiling, channels = layout.tiling, self.nest.channels
        self.groups_of_pass = parts(channels.groups, channels.packed)[self.nest.passes.repeat]
        self.inputs_of_group = parts(channels.inputs, channels.in_lanes)
        self.outputs_of_group = parts(channels.outputs, channels.out_lanes)
        self.input_bits, self.kernel_bits = factor_bits(words, layout.winograd)
        self.on_chip = bool(layout.winograd) and layout.plan.spectra == "on-chip"
        self.fetched_words = layout.shape.taps if self.on_chip else self.tiling.kernel_words

        step, output_group = self.nest.products
        self.summed = self.inputs_of_group[step % channels.input_groups]
        """The input channels that each job of the multipliers adds up."""
        self.groups_of_job = self.groups_of_pass[self.nest.pass_of(step)]
        self.made = self.outputs_of_group[output_group] * self.groups_of_job
        """The output channels that each job of the multipliers adds to."""

    def per_block(self, per_tile: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Looks up a figure of an image's tiles for each of these blocks."""
        return per_tile[blocks % len(per_tile)]

    def per_product(self, per_tile: np.ndarray) -> np.ndarray:
        """Sums a figure of an image's tiles over the blocks of each job of the multipliers."""
        passes = self.nest.passes
        before = np.append(0, np.cumsum(np.tile(per_tile, self.layout.batch)))
        per_pass = before[passes.first_block + passes.blocks] - before[passes.first_block]
        return per_pass[self.nest.pass_of(self.nest.products.step)]

    def moving(self, amounts: np.ndarray, lanes: int, bits: int, in_store: float) -> np.ndarray:
        """Counts the cycles in which so many words of a map pass a port of so many lanes."""
        port = lanes * self.layout.array.pixel_lanes * bits
        return (ON_CHIP if in_store else self.dram).cycles_of_bits(amounts * bits, port)

    def loading_inputs(self, amounts: np.ndarray, words: Words) -> np.ndarray:
        return self.moving(amounts, self.layout.array.in_lanes, words.activation, self.route.inputs)

    def in_store(self, words: np.ndarray) -> np.ndarray:
        return np.multiply(words, self.kept).astype(np.int64)

    def fetched_bits(self, words: Words) -> int:
        return words.weight if self.on_chip else factor_bits(words, self.layout.winograd)[1]

    def loading_weights(self, amounts: np.ndarray, biases: np.ndarray, words: Words) -> np.ndarray:
        port = self.layout.array.weight_rows * self.layout.array.out_lanes * words.weight
        bits = self.fetched_bits(words)
        total = amounts * bits + biases * CHANNEL_BITS
        inside = self.in_store(amounts) * bits + self.in_store(biases) * CHANNEL_BITS
        return np.maximum(self.dram.cycles_in_stream(total - inside), ceil_div(total, port))

    def has_shorter_inputs(self) -> bool:
        """Says whether the first step's inputs load sooner than the first job's weights."""
        pixels = self.per_block(self.tiling.inputs, np.arange(self.nest.blocks_held))
        inputs = pixels * self.inputs_of_group[0] * self.groups_of_pass[0]
        weights, biases = self.summed[0] * self.made[0] * self.fetched_words, self.made[0]
        of_inputs = self.loading_inputs(inputs, _ORDERING_WORDS).sum()
        return bool(of_inputs < self.loading_weights(weights, biases, _ORDERING_WORDS))

    def inputs(self) -> list[PipelineStage]:
        layout, (step, block) = self.layout, self.nest.inputs
        lanes = self.inputs_of_group[step % len(self.inputs_of_group)]
        lanes = lanes * self.groups_of_pass[self.nest.pass_of(step)]
        amounts = self.per_block(self.tiling.inputs, block) * lanes
        loading = self.loading_inputs(amounts, self.words)
        source, total = memory_of(self.route.inputs), int(amounts.sum())
        fetched = Access(source, "read", "activations", total, self.words.activation)
        jobs = np.arange(len(step))
        buffer, fills = ("tiles", jobs) if layout.winograd else ("inputs", step)
        load = load_stage("load inputs", loading, buffer, fills, fetched)
        if not layout.winograd:
            return [load]
        points = self.per_block(self.tiling.points, block)
        moved = int((points * lanes).sum())
        transform = PipelineStage(
            "input transform",
            points,
            {"tiles": jobs},
            {"inputs": step},
            LATENCY,
            transforms=moved // self.tiling.kernel_words,
            additions=moved // self.tiling.kernel_words * WINOGRAD_ADDITIONS[layout.winograd][0],
            accesses=[
                Access("tiles", "read", "activations", moved, self.words.activation),
                Access("inputs", "write", "activations", moved, self.input_bits),
            ],
        )
        return [load, transform]

    def weights(self) -> list[PipelineStage]:
        """Makes the stages that fetch and transform weights. Biases come with a pass's first.

        Weights lie in the order in which they are fetched, so a burst runs on from job to job.
        """
        layout, bits, step = self.layout, self.fetched_bits(self.words), self.nest.products.step
        on_chip, kernels, jobs = self.on_chip, self.summed * self.made, np.arange(len(step))
        amounts = kernels * self.fetched_words
        biases = self.made * (step % len(self.inputs_of_group) == 0)
        fetched = Access(DRAM, "read", "weights", int(amounts.sum()), bits)
        of_biases = Access(DRAM, "read", "weights", int(biases.sum()), CHANNEL_BITS)
        loading = self.loading_weights(amounts, biases, self.words)
        buffer = "kernels" if on_chip else "weights"
        accesses = [
            *fetched.split(int(self.in_store(amounts).sum())),
            *of_biases.split(int(self.in_store(biases).sum())),
            fetched._replace(memory=buffer, direction="write"),
        ]
        load = PipelineStage("load weights", loading, writes={buffer: jobs}, accesses=accesses)
        if not on_chip:
            return [load]
        count = int(kernels.sum())
        # Kernels are transformed as fast as the weight port takes them.
        transform = PipelineStage(
            "kernel transform",
            ceil_div(self.summed, layout.array.weight_rows) * self.tiling.kernel_words,
            {"kernels": jobs},
            {"weights": jobs},
            LATENCY,
            transforms=count,
            additions=count * WINOGRAD_ADDITIONS[layout.winograd][1],
            accesses=[
                fetched._replace(memory="kernels"),
                Access(
                    "weights",
                    "write",
                    "weights",
                    count * self.tiling.kernel_words,
                    self.kernel_bits,
                ),
            ],
        )
        return [load, transform]

    def multiply(self) -> PipelineStage:
        layout, array, step = self.layout, self.layout.array, self.nest.products.step
        points, kernel_words = self.per_product(self.tiling.points), self.tiling.kernel_words
        is_beside, at_once = array.window_lanes and is_depthwise(layout.shape), 1
        if layout.winograd:
            rounds, streamed = np.full(len(step), kernel_words), points // kernel_words
        else:
            lanes = 1 if is_beside else array.in_lanes
            rounds, streamed = ceil_div(self.summed * kernel_words, lanes), points
            at_once = array.window_lanes if is_beside else array.rows_at_once(self.words)
        beats = self.per_product(self.tiling.beats(at_once))
        busy = rounds * np.maximum(beats, array.in_lanes // array.weight_rows)
        read = products = streamed * self.summed * kernel_words
        if self.nest.channels.packed > 1:
            # Each group has its own window, which slides over inputs that are read once.
            inputs = self.per_product(self.tiling.points if layout.winograd else self.tiling.inputs)
            read = inputs * self.summed * self.groups_of_job
            busy = np.maximum(busy, ceil_div(read, array.in_lanes * at_once))
        sums = int((rounds * streamed * self.made).sum())
        first_sums = int(self.tiling.points.sum()) * layout.batch * layout.shape.outputs
        weights = int((self.summed * self.made).sum()) * kernel_words
        return PipelineStage(
            "multiply",
            busy,
            {"inputs": step, "weights": np.arange(len(step))},
            {"sums": self.nest.pass_of(step)},
            LATENCY,
            multiplies=int((products * self.made).sum()),
            accesses=[
                Access("weights", "read", "weights", weights, self.kernel_bits),
                Access("inputs", "read", "activations", int(read.sum()), self.input_bits),
                Access("sums", "read", "partial sums", sums - first_sums, self.words.accumulator),
                Access("sums", "write", "partial sums", sums, self.words.accumulator),
            ],
        )

    def outputs(self) -> list[PipelineStage]:
        """Makes the stages that requantise, add, pool and store. The slowest sets their pace."""
        layout, array, outputs, route = (
            self.layout,
            self.layout.array,
            self.nest.outputs,
            self.route,
        )
        lanes = self.outputs_of_group[outputs.output_group] * self.groups_of_pass[outputs.pass_]
        points, jobs = self.per_block(self.tiling.points, outputs.block), np.arange(len(lanes))
        pixels, bits = self.per_block(self.tiling.outputs, outputs.block), self.words.activation
        sums, amounts = int((points * lanes).sum()), pixels * lanes
        made = additions = int(amounts.sum())
        transforms = sums // self.tiling.kernel_words if layout.winograd else 0
        additions += transforms and transforms * WINOGRAD_ADDITIONS[layout.winograd][2]
        busy, reads = ceil_div(points, array.pixel_lanes), {"sums": outputs.pass_}
        stages, multiplies = [], 0
        accesses = [Access("sums", "read", "partial sums", sums, self.words.accumulator)]
        if route.adds:
            addend = Access(memory_of(route.addend), "read", "activations", made, bits)
            loading = self.moving(amounts, array.out_lanes, bits, route.addend)
            stages.append(load_stage("load addend", loading, "addend", jobs, addend))
            accesses.append(addend._replace(memory="addend"))
            busy, reads["addend"], additions = np.maximum(busy, pixels), jobs, additions + made
        if route.pool:
            pooled = self.tiling.pooled(route.pool)
            windows, operands = (self.per_block(each, outputs.block) for each in pooled)
            busy = np.maximum(busy, ceil_div(operands, array.window_lanes or 1))
            amounts, taken = windows * lanes, int((operands * lanes).sum())
            additions += taken - int(amounts.sum())
            multiplies += route.averages * int(amounts.sum())
            accesses.append(Access("outputs", "read", "activations", taken, bits))
        stored = Access(memory_of(route.outputs), "write", "activations", int(amounts.sum()), bits)
        finish = PipelineStage(
            "output transform" if layout.winograd else "bias and activation",
            busy,
            reads,
            {"outputs": jobs},
            LATENCY,
            transforms=transforms,
            multiplies=multiplies,
            additions=additions,
            accesses=[*accesses, stored._replace(memory="outputs", words=made)],
        )
        storing = self.moving(amounts, array.out_lanes, bits, route.outputs).clip(1)
        return [*stages, finish, store_stage(storing, stored)]


def memory_of(in_store: float) -> str:
    return STORE if in_store else DRAM


def array_stages(
    layout: ArrayLayout, words: Words, dram: Dram, route: Route = IN_DRAM, kept: float = 0
) -> list[PipelineStage]:
    """Lists the stages of a layer on the array, in the order of their claim to the DRAM.

    Of a step's inputs and one job's weights, the shorter transfer goes first. The longer would keep
    the DRAM until all its buffers were full, while the multipliers wait. The share `kept` of each
    job's weights comes from the store.
    """
    jobs = _Jobs(layout, words, dram, route, kept)
    weights, inputs = jobs.weights(), jobs.inputs()
    loading = inputs + weights if jobs.has_shorter_inputs() else weights + inputs
    return [*loading, jobs.multiply(), *jobs.outputs()]
