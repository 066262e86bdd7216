"""What `neurosar.report` returns: figures that can be printed, shown in a notebook and saved."""

from dataclasses import dataclass

from neurosar.costs.power import Lead
from neurosar.documents.document import Document
from neurosar.documents.formats import Documented
from neurosar.findings import Finding, findings_in
from neurosar.reporting.comparing import comparison_notes, lowest_power
from neurosar.reporting.document import document_of
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.spiking.figures import SpikingFigures


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(SpikingFigures, Documented):
    """Whether a spiking network fits its chip, how accurate it is, and what an inference costs.

    `neurosar.report` makes one. Print it, show it in a notebook, or `save` it. Every count, energy
    and time is that of a mean inference, and every energy and time is an estimate.

    What the run cannot tell is None: the accuracy without labels, the energies without prices, and
    the times without a mapping onto cores. If the hardware cannot keep up with the operating
    point, the energy, static energy, power, latency, throughput and duty are None too.

    An `FpgaReport` also has all the attributes from `kind` to `notes`.

    Attributes:
        kind: "spiking", or "fpga" in an `FpgaReport`.
        name: The name that was given to `report`. The command gives the run file's.
        target: The hardware that the run was made for.
        priced_for: The hardware whose prices were used, or None if there were none.
        data: A description of the samples.
        synthetic: Whether the samples are marked as synthetic.
        samples: The number of samples.
        weight_bits: The width of the weights, if the run records it.
        point: The operating point, with its `rate` and `step_time`, at which the costs hold.
        keeps_up: Whether the work of a mean inference fits the time that it has.
        energy: The joules of an inference, dynamic and static together.
        dynamic_energy: The joules of its events. They are the same at every operating point.
        static_energy: The joules that static power takes from one inference to the next.
        latency: The seconds from the first input to the last output.
        throughput: The inferences a second at the operating point.
        power: The mean power in watts, with the idle time.
        energy_delay_product: The energy times the latency.
        duty: The share of the time that the work takes: `throughput` over `max_throughput`.
        deadlines: With a rate or a step time, the seconds `allowed` and those of the `worst`, and
            how many deadlines were `missed` of those `checked`.
        max_throughput: The inferences a second when the hardware runs flat out.
        static_power: The watts that flow whether or not there is work.
        port_time: The seconds that an inference takes on the busier direction of the port, or
            None if the port is left out.
        task: "classes", "regression" or "map", or None if the run has no predictions.
        readout: What the output means, in words.
        is_per_step: Whether each step has an answer of its own.
        metrics: The task's metrics by name, such as "accuracy", "top5", "r2", "rmse" and "iou",
            and those that were given to `report`. It is empty without labels.
        original_metrics: The same for the float model on the same input, if it was run.
        agreement: Unless each sample has one class, the same with the float model's answers in
            place of the labels.
        classes: The names of the classes, if the data has them.
        accuracy: The scores `after` conversion and `before` it, each with its `accuracy`,
            `precision`, `recall` and `f1`, and the `majority_baseline`.
        accuracy_interval: Wilson's 95% interval round `headline_accuracy`. It covers the choice of
            test samples, and not that of the training's seed.
        same_predictions: The share of answers that are those of the float model. It is None if
            both give only one answer.
        confusion: The number of samples for each true class and each answer, in that order.
        traces: For a regression, the first true and predicted values of up to four outputs.
        overlaps: For a map, each class's share of the labels and its IoU.
        energy_items: Each count that has a price, with that price, its source and their product.
        constants: Each figure of the hardware file with its source, and for a price how far the
            totals move if it is off by a factor of two.
        all_assumptions: How far the totals move if all assumed figures are off by two together.
        energy_range: The `low` and `high` ends of where a measurement of the energy can be
            expected, and in `going_by` what sets them. It is no confidence interval.
        latency_range: The same for the latency.
        provenance: The versions, the seed and the hashes by which the run can be repeated.
        notes: What the reader must know beside the figures. The `findings` are among them.
        backend: The back end that ran the network.
        steps: The steps of a mean inference.
        length_range: The steps of the shortest and the longest sample, if they differ.
        spikes_per_step: The `mean`, `p5`, `median`, `p95`, `p99`, `p999` and `highest` of the
            spikes in a step. `rank_error` is above 0 if they come from a sample of the steps.
        energy_per_step: The same for the dynamic energy of a step.
        time_per_step: The same for the seconds of work in a step.
        cores: The number of cores in use.
        chips: The number of chips in use.
        mapping: The strategy that placed the neurons on the cores, if the run records it.
        pipeline_depth: The steps by which the output runs behind the input.
        mismatch: On a target with mismatch, how the accuracy spreads over the draws of it.
        shown_chip: On such a target, the draw that all other figures are from.
        has_own_readout: Whether the readout is other than the largest sum or last value.
        ties: The share of answers for which several classes have the best score.
        against_steps: The accuracy and the energy of inferences cut short at each number of steps.
        early_stop: The same for inferences that stop once a class leads, for each margin.
        layers: The spikes, synaptic operations and neuron updates of each layer.
        host: What the host computes, which is not priced: its `layers`, their `operations` in an
            inference, and their `share` of all the model's. It is None if there is nothing.
        paper_energy: The synaptic operations alone at 77 fJ, as doi:10.3390/rs15204966 has it.
        conventional_energy: That paper's comparison, one dense pass at 12.5 pJ a FLOP.
        layer_energy: The dynamic energy of each layer's synapses, neurons and routing.
        energy_spread: How the energy spreads over the samples.
        mesh: The load on each core and link, the tightest limit, and the bottleneck.
        raster: For some neurons of each layer, the spikes in the first sample as 0s and 1s.

    Example:
        ```python
        report = neurosar.report(neurosar.load("run.h5"))
        print(report.energy, report.latency, report.cores)
        report.save("report.html")
        ```
    """

    def __repr__(self) -> str:
        return f"<Report of {self.samples} samples on {self.target}>"

    def document(self) -> Document:
        """Give the words, tables, charts and data that every format writes."""
        return document_of([self])


@dataclass(frozen=True, kw_only=True, repr=False)
class FpgaReport(FpgaFigures, Documented):
    """Whether a CNN fits its FPGA, how accurate it is in fixed point, and what an image costs.

    `neurosar.report` makes one from the run of `neurosar.fpga.emulate`. Counts, `cycles` and
    `latency` are those of a whole batch, while energy and throughput are for one image. It has the
    attributes of a `Report` from `kind` to `notes`, such as `energy` and `accuracy`, and these.

    Attributes:
        network: The name of the CNN.
        input_shape: The shape of one image.
        method: The method of convolution that was asked for, which may be "auto".
        objective: What the design was chosen for, "latency" or "energy".
        batch: The number of images that are computed together.
        activation_bits: The width of an activation.
        cycles: The cycles of a batch, from its input in DRAM to its output there.
        clock: The clock rate in Hz.
        host_time: The seconds of the latency in which the host calls the accelerator.
        static_power_covers: Whether static power is the "chip"'s or the "board"'s, if known.
        dram_bytes_per_cycle: The bandwidth of the DRAM.
        design: The settings of the `array`, of the `fft` engine, of the `words` and the `store`.
        multipliers: For each unit, the real multiplies of inputs by weights that it can do in a
            cycle.
        resources: Estimates of the DSP blocks, RAM blocks and logic cells, in that order.
        output_error: The norm of the outputs' error against float, over that of the float outputs.
            It is None without data.
        overflows: The values that saturated or wrapped, in all layers and samples together.
        layer_overflows: The same for the input and each layer that has any.
        layers: The plan, cycles, multiplies, memory traffic, energy and stages of each layer that
            takes time.
        methods: This run and then each other method that was searched, with its own best design
            or the reason why none fits.
        rtl: The share of the cycles that is of a kind that was checked against RTL.

    Example:
        ```python
        report = neurosar.report(neurosar.load("cnn.h5"))
        print(report.cycles, report.dsps, report.energy)
        report.save("roofline.pdf", chart="roofline")
        ```
    """

    def __repr__(self) -> str:
        return f"<FpgaReport of {self.network} on {self.target}>"

    def document(self) -> Document:
        """Give the words, tables, charts and data that every format writes."""
        return document_of([self])


@dataclass(frozen=True)
class Comparison(Documented):
    """The reports of several runs side by side.

    `neurosar.report` makes one from a list or a dict of runs, which may be of both kinds.

    Attributes:
        reports: The report of each run, in the order in which the runs were given.

    Example:
        ```python
        runs = {"snn": neurosar.load("run.h5"), "cnn": neurosar.load("cnn.h5")}
        both = neurosar.report(runs, rate=10)
        print(both.lowest_power)
        both.save("power.pdf", chart="power")
        ```
    """

    reports: tuple[Report | FpgaReport, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes on whether the runs can be compared, such as whether their samples differ."""
        return comparison_notes(self.reports)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of the comparison itself and of each report, the serious ones first."""
        return findings_in([*self.notes, *(note for each in self.reports for note in each.notes)])

    @property
    def lowest_power(self) -> tuple[Lead, ...]:
        """The run that takes the least mean power in each span of rates, whatever its accuracy."""
        return lowest_power(self.reports)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(report.name for report in self.reports)}>"

    def document(self) -> Document:
        """Give the words, tables, charts and data that every format writes."""
        return document_of(self.reports)
