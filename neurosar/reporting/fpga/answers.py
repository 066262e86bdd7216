"""The four answers for a CNN on an FPGA."""

from collections import Counter

from neurosar.reporting import answers as shared
from neurosar.reporting.answers import MISMATCHED, Words, counted
from neurosar.reporting.fpga.figures import FpgaFigures
from neurosar.reporting.fpga.layers import TRANSFERS
from neurosar.reporting.task_views import how_right, own_metrics
from neurosar.runs.answers import has_mismatch
from neurosar.support.text import si

_STATIC_POWER = {
    "chip": "Static power is the chip's and its DRAM's, not the whole board's.",
    "board": "Static power is the whole board's.",
    None: "The hardware file does not say whether static power is the chip's or the board's.",
}


def heading(report: FpgaFigures) -> str:
    data = f"{shared.samples(report)} ({report.data})" if report.samples else "no data"
    return (
        f"{report.network} at {' x '.join(map(str, report.input_shape))} on target "
        f"{report.target}, method {report.method}, for {report.objective} at batch "
        f"{report.batch:,}: {data}"
    )


def answers(report: FpgaFigures) -> list[Words]:
    return [_fit(report), _accuracy(report), _energy(report), _speed(report)]


def _fit(report: FpgaFigures) -> Words:
    fullest = max(each.used / max(each.available, 1) for each in report.resources)
    short = f"Yes, {fullest:.0%} full" if fullest <= 1 else "No"
    dsps, ram, cells = (f"{x.used:,} of {x.available:,} {x.name}" for x in report.resources)
    return short, [f"An estimate: {dsps} and {ram}.", f"Also {cells}."]


def _accuracy(report: FpgaFigures) -> Words:
    words = report.design["words"]
    widths = f"{words['activation']}-bit activations and {words['weight']}-bit weights"
    if report.design["widths"]:
        counts = sorted(Counter(report.layer_bits.values()).items())
        widths = " and ".join(f"{counted(count, 'layer')} at {bits} bits" for bits, count in counts)
    if not report.samples:
        return "Not measured", [f"Pass data (--data) to compute the answers with {widths}."]
    if has_mismatch(report.findings):
        return MISMATCHED
    short, details = "No labels", [f"With {widths}."]
    if accuracy := report.accuracy:
        short = f"{accuracy.after.accuracy:.1%}"
        details[0] += f" In float: {accuracy.before.accuracy:.1%}." if accuracy.before else ""
        details[0] += f" Always the commonest class: {accuracy.majority_baseline:.1%}."
    if report.task in ("map", "regression"):
        short, of_task = how_right(report)
        details += of_task
    else:
        details += own_metrics(report)
    if report.task is None:
        details.append("For metrics, say what the output means with --readout map or regression.")
    against = []
    if report.same_predictions is not None:
        against.append(f"{report.same_predictions:.1%} of the predictions are those of float.")
    if report.output_error is not None:
        against.append(f"The outputs' relative error is {report.output_error:.2g}.")
    if report.overflows is not None:
        against.append(f"{counted(report.overflows, 'overflow')}.")
    return short, shared.confidence(report) + details + [" ".join(against)] * bool(against)


def _energy(report: FpgaFigures) -> Words:
    short, details = shared.energy(report)
    whose = _STATIC_POWER[report.static_power_covers]
    return short, details + [whose] * bool(report.static_energy)


def _speed(report: FpgaFigures) -> Words:
    bounds = Counter[str]()
    for layer in report.layers:
        bounds[layer.bound_by.partition(":")[0]] += layer.cycles
    [(bound, cycles)] = bounds.most_common(1)
    where = f"in layers that take {cycles / report.cycles:.0%} of the time"
    limit = f"the {bound} stage, {where}"
    if bound == TRANSFERS:
        load = sum(x.dram_load * x.cycles for x in report.layers if x.bound_by.startswith(bound))
        limit = f"DRAM transfers, {where}, at {load / cycles:.0%} of its bandwidth"
    computing = report.cycles / report.clock / report.batch
    if report.port_time and report.port_time > computing:
        times = f"{si(report.port_time, 's')} for an image that takes {si(computing, 's')}"
        limit = f"the port, which needs {times} to compute"
    if report.host_time / report.batch > max(computing, report.port_time or 0):
        limit = f"the host's calls, for an image that takes {si(computing, 's')} to compute"
    short, details = shared.speed(
        report, limit, f" of a batch of {report.batch:,}" * (report.batch > 1)
    )
    if report.host_time and report.latency:
        rest = report.latency - report.host_time - report.cycles / report.clock
        moving = f", and {si(rest, 's')} for input and output" * (rest > report.latency / 100)
        details[0] += f" It includes {si(report.host_time, 's')} for the host's calls{moving}."
    if on_host := sum(bool(layer.operators) for layer in report.layers):
        details.insert(1, f"It leaves out the host's computing in {counted(on_host, 'layer')}.")
    return short, details
