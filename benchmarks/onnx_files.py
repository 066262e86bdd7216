"""Does ONNX Runtime compute an exported network as the emulator does?

python benchmarks/onnx_files.py [--model NAME] [--crops 200]

It needs what `fixed_point.py` needs, and has the same images. The model is emulated at 8 bits by
the direct method, and exported. ONNX Runtime runs the file with its integer kernels, and again
with no optimisation, which computes each layer in floats. For the layers, it shows every Q's
output for two images, and the emulator computes each convolution from the runtime's own input.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import timm
from fixed_point import chosen, crops
from timing import header, row

from neurosar.exporters.onnx_file.writing import write_onnx
from neurosar.fpga.datapath import Datapath
from neurosar.fpga.graph import Conv
from neurosar.fpga.importing import import_cnn
from neurosar.fpga.importing.sources import import_model
from neurosar.fpga.samples import CALIBRATION_IMAGES


def session_of(model, optimised):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def layer_gaps(datapath, path, images, optimised):
    """Yields each convolution's differences in least bits, with the words of each Q as outputs."""
    model, grids = onnx.load(path), datapath.quantised.grids
    outputs = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    made = {name.rpartition("/")[0]: name for name in outputs}  # each layer's last
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made.values())
    found = session_of(model, optimised).run(list(made.values()), {"input": images})
    words = dict(zip(made, found, strict=True))

    def steps(name):
        shape = -1, *datapath.cnn.shapes[name]
        return words[name].astype(np.int32).reshape(shape) - 128 - grids[name].zero

    for layer in datapath.quantised.layers:
        if isinstance(layer.operation, Conv):
            yield np.abs(datapath.compute(layer, [steps(layer.inputs[0])]) - steps(layer.name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--crops", type=int, default=200)
    arguments = parser.parse_args()
    model = timm.create_model(arguments.model, pretrained=True).eval()
    ranging = crops(CALIBRATION_IMAGES, model.pretrained_cfg, 224, 0, 1 / 3).numpy()
    images = crops(arguments.crops, model.pretrained_cfg, 224, 1 / 3, 1).numpy()
    cnn = import_cnn(model, images.shape[1:])
    datapath = Datapath(cnn, *chosen(cnn, "direct", 8), ranging)
    ours = datapath.run(images).outputs[:, :, 0, 0]
    header("run by", "same top-1", "same outputs", "largest gap of a layer", "values that differ")
    with TemporaryDirectory() as folder:
        write_onnx(datapath.quantised, path := Path(folder) / "model.onnx")
        for label, optimised in ("integer kernels", True), ("floats", False):
            session = session_of(onnx.load(path), optimised)
            theirs = np.stack([session.run(None, {"input": x[None]})[0][0] for x in images])
            gaps = np.concatenate(
                [each.ravel() for each in layer_gaps(datapath, path, images[:2], optimised)]
            )
            same = (ours.argmax(1) == theirs.argmax(1)).sum(), (ours == theirs).all(1).sum()
            shares = (f"{count} of {len(images)}" for count in same)
            row(label, *shares, gaps.max(), f"{np.count_nonzero(gaps):,} of {gaps.size:,}")
        again = import_model(path).cnn
    found = Datapath(again, *chosen(again, "direct", 8)).run(images[:16]).outputs[:, :, 0, 0]
    print(f"\nImported again, it gives the same outputs: {np.array_equal(found, ours[:16])}.")


if __name__ == "__main__":
    main()
