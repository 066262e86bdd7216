"""Exports the quantised network of an FPGA run, and says what the file's user must know."""

from pathlib import Path

from neurosar.errors import NeurosarError, some_names
from neurosar.fpga.run import FpgaRun
from neurosar.support.installation import require_onnx
from neurosar.support.overwriting import check_output


def export_run(run: FpgaRun, path: Path) -> list[str]:
    if not (deployment := run.deployment):
        raise NeurosarError(
            "The run holds no quantised network: it was made without data, or by a release that "
            "stored none. Emulate the model again with data (--data)."
        )
    check_output(path, run)
    require_onnx()
    from neurosar.exporters.onnx_file.nodes import OPSET_OF_INT16
    from neurosar.exporters.onnx_file.writing import write_onnx

    opset, cnn = write_onnx(deployment.cnn, path), deployment.cnn
    pixels = "as the model did"
    if deployment.normalisation:
        mean, std = (", ".join(f"{x:g}" for x in each) for each in deployment.normalisation)
        pixels = f"of pixels from 0 to 1, less the mean {mean} and divided by the std {std}"
    notes = [
        f"The file has QDQ nodes in opset {opset}. It takes float32 [batch, "
        f"{', '.join(map(str, cnn.input_shape))}] {pixels}."
    ]
    if cnn.left_off:
        notes.append(f"Its outputs are the scores before the {cnn.left_off}.")
    if opset >= OPSET_OF_INT16:
        notes.append("It has words of 16 bits, which not every vendor's tool takes.")
        if any(grid.bits > 8 for grid in cnn.grids.values()):
            notes[-1] += " For an int8 file, emulate with --bits 8."
    else:
        notes.append(
            "On an x86 processor without VNNI, ONNX Runtime gives these answers only with its "
            "session option session.x64quantprecision set to 1."
        )
    if by_fft := [name for name, plan in run.plans.items() if plan.uses_fft]:
        notes.append(
            f"The run computed {some_names(by_fft)} by FFT. The file has plain convolutions with "
            "the same weights, which round a little differently."
        )
    return notes + [
        f"The run found: {finding}" for finding in run.findings if finding.severity == "serious"
    ]
