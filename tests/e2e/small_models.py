"""Small ONNX models with the patterns of real ones, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx_graphs import declare, make_model


class Graph:
    """Each node's one output has the node's name. Inputs and weights are seeded."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.inputs, self.constants, self.nodes, self.dimensions = {}, {}, [], {}

    def input(self, name, array, dimensions=None):
        """`dimensions` is the shape to declare, which may have names in it."""
        self.inputs[name], self.dimensions[name] = array, dimensions
        return name

    def floats(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def node(self, op, name, *inputs, **attributes):
        """An input is a name, or the value of a constant."""
        names = [x if isinstance(x, str) else f"{name}.{n}" for n, x in enumerate(inputs)]
        self.constants |= {
            k: x for k, x in zip(names, inputs, strict=True) if not isinstance(x, str)
        }
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, name, x, *shape, **attributes):
        """With batch normalisation."""
        pads, count = [shape[-1] // 2] * 4, shape[0]
        x = self.node("Conv", f"{name}/conv", x, self.floats(*shape), pads=pads, **attributes)
        scale, shift, mean, variance = self.floats(4, count)
        return self.node("BatchNormalization", f"{name}/bn", x, scale, shift, mean, variance + 2)

    def dense(self, name, x, rows, columns):
        x = self.node("MatMul", f"{name}/product", x, self.floats(rows, columns) / rows**0.5)
        return self.node("Add", f"{name}/bias", x, self.floats(columns))

    def save(self, hone, *outputs):
        self.outputs = outputs
        inputs = [
            declare(name, array, self.dimensions.get(name)) for name, array in self.inputs.items()
        ]
        model = make_model(self.nodes, inputs, outputs, self.constants)
        onnx.save(model, hone.folder / "model.onnx")
        self.model = model
        return self

    def expected(self):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        return session.run(self.outputs, self.inputs)


def convolutional(hone):
    """A stem, a pooling, a residual block with a depthwise layer, and a classifier."""
    g = Graph()
    x = g.conv("stem", g.input("image", g.floats(1, 3, 19, 17)), 12, 3, 3, 3, strides=[2, 2])
    x = g.node("Relu", "stem/relu", x)
    x = g.node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.conv("block/depthwise", x, 12, 1, 3, 3, group=12)
    y = g.node("Clip", "block/clip", y, np.float32(0), np.float32(6))
    y = g.node("Add", "block/add", g.conv("block/pointwise", y, 12, 12, 1, 1), x)
    y = g.node("Flatten", "flatten", g.node("GlobalAveragePool", "mean", y))
    g.node("Gemm", "scores:0", y, g.floats(10, 12), g.floats(10), transB=1)
    return g.save(hone, "scores:0", "block/add")


def encoder(hone):
    """An embedding, masked attention of two heads, a residual and a layer normalisation."""
    g = Graph()
    ids = g.input("ids", g.random.integers(0, 50, (1, 9)))
    mask = g.input("mask", np.arange(9).reshape(1, 1, 1, 9) < 7)
    x = g.node("Gather", "embed", g.floats(50, 16), ids)

    def heads(name, order):
        split = g.node("Reshape", f"{name}/split", g.dense(name, x, 16, 16), [1, 9, 2, 8])
        return g.node("Transpose", f"{name}/heads", split, perm=order)

    y = g.node("MatMul", "scores", heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]))
    y = g.node("Where", "masked", mask, y, np.float32(-1e9))
    y = g.node("MatMul", "mix", g.node("Softmax", "softmax", y), heads("v", [0, 2, 1, 3]))
    y = g.node("Reshape", "join", g.node("Transpose", "back", y, perm=[0, 2, 1, 3]), [1, 9, 16])
    y = g.node("Add", "residual", g.dense("out", y, 16, 16), x)
    return g.save(hone, g.node("LayerNormalization", "norm", y, g.floats(16), g.floats(16)))


def quantised(hone):
    """Dense layers of bytes: fc1, then fc2 and fc3, which are equal but for their weights, then
    fc4. The weights are small, so ONNX Runtime's 16-bit sums never saturate."""
    g = Graph()
    x = g.input("x", g.random.integers(0, 256, (12, 40)).astype(np.uint8))
    for n, (rows, columns) in enumerate([(40, 32), (32, 32), (32, 32), (32, 10)], 1):
        weights = g.random.integers(-50, 50, (rows, columns)).astype(np.int8)
        x = g.node("MatMulInteger", f"fc{n}/product", x, weights)
        x = g.node("Add", f"fc{n}/bias", x, g.random.integers(-99, 99, columns).astype(np.int32))
        if n < 4:
            x = g.node("Cast", f"fc{n}/float", x, to=onnx.TensorProto.FLOAT)
            x = g.node("QuantizeLinear", f"fc{n}/bytes", x, np.float32(256), np.uint8(128))
    return g.save(hone, x)
