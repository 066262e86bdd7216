"""Small ONNX files, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Builder:
    """`builder.Conv(x, weights, pads=...)` adds a node. Arrays and lists become constants."""

    def __init__(self, opset=13):
        self.opset, self.nodes, self.constants = opset, [], []
        self.random = np.random.default_rng(0)

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32) / np.float32(2)

    def _named(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        name = f"constant{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype == float else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **settings):
            name = f"{kind}{len(self.nodes)}"
            made = [f"{name}:{n}" for n in range(outputs)]
            self.nodes.append(
                helper.make_node(kind, list(map(self._named, inputs)), made, name, **settings)
            )
            return made if outputs > 1 else made[0]

        return add

    def rounded(self, x, scale, zero=np.int8(0)):  # noqa: B008
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, zero), scale, zero)

    def save(self, path, shape, *outputs, kind=onnx.TensorProto.FLOAT, **options):
        image = helper.make_tensor_value_info("x", kind, shape)
        ends = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "graph", [image], ends, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **options)
        return path


def answers(path, images, optimised=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    # Without this, processors that lack VNNI saturate sums of two products at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: images})[0]


def quantised_by_runtime(source, path, images, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{onnx.load(source).graph.input[0].name: images}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(source, path, Reader(), **options)
    return path
