"""Makes a small ONNX model, then compiles, runs, saves and loads it.

It leaves model.onnx, model.pln and x.npy in the current folder, for the other examples and the planish tool.
"""

import numpy as np
import onnx.parser

import planish

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
layer (float[batch, 3] x) => (float[batch, 2] y)
<float[3, 2] weight = {1, -1, 0, 1, 2, 1}, float[2] bias = {0.5, -5}>
{
    sum = Gemm(x, weight, bias)
    y = Relu(sum)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
x = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
np.save("x.npy", x)

program = planish.compile("model.onnx")
print(program)
print(program.run({"x": x})["y"])

# The saved program needs no compiler, and takes any batch size.
program.save("model.pln")
print(planish.load("model.pln").run({"x": x[:1]})["y"])
