"""The forms that model files take, and the errors for those that are wrong."""

import subprocess

import numpy as np
import onnx
import pytest
from harness import BFLOAT16, INTEGERS, Input, assert_agree, f32, make_model, random
from onnx import TensorProto, helper

import planish


def doubling():
    return make_model(lambda op, x: op.Relu(op.Mul(x, f32(2, 3, 4))), Input("n", 3))


def assert_doubles(program):
    assert [y.tolist() for y in program.run({"x0": f32([1, -1, 1])}).values()] == [[[2, 0, 4]]]


def refusal(device, model, **options):
    with pytest.raises(planish.Error) as caught:
        device.compile(model, **options)
    return str(caught.value)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float16", "float32", "float64", BFLOAT16], ids=str)
def test_tensors_listed_as_numbers(cpu, dtype):
    values = random(70, dtype=dtype)
    listed = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, values)
    assert not listed.raw_data
    assert_agree(cpu.run(lambda op: op.Constant(value=listed)), values, 0)


def test_weights_listed_among_the_inputs(cpu):
    model = doubling()
    model.graph.input.append(helper.make_tensor_value_info("c0", TensorProto.FLOAT, [3]))
    assert_doubles(cpu.compile(model))


def test_nodes_out_of_order_and_unused(cpu):
    model = doubling()
    model.graph.node.reverse()
    model.graph.node.append(helper.make_node("Unheard", ["x0"], ["unused"]))
    assert_doubles(cpu.compile(model))


def test_minus_one_as_an_unknown_size(cpu):
    model = doubling()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert_doubles(cpu.compile(model))


def test_an_input_without_a_shape_needs_one(cpu):
    model = doubling()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert "input 'x0' has no shape in the model" in refusal(cpu, model)
    assert_doubles(cpu.compile(model, shapes={"x0": [None, 3]}))


def with_functions(body, opset=21):
    model = make_model(lambda op, x: op.Outer(op.Outer(x, domain="my", slope=0.5), domain="my"), Input(2))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("my", 1)]
    model.opset_import.append(imports[1])
    call = helper.make_node("Inner", ["a"], ["b"], "inner", domain="my")
    call.attribute.append(
        helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    )
    default = helper.make_attribute("slope", 0.25)
    model.functions.append(
        helper.make_function("my", "Outer", ["a"], ["b"], [call], imports, attribute_protos=[default])
    )
    model.functions.append(helper.make_function("my", "Inner", ["a"], ["b"], [body], imports, ["alpha"]))
    return model


def test_functions_pass_their_attributes_on(cpu):
    body = helper.make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    assert [y.tolist() for y in cpu.compile(with_functions(body)).run({"x0": f32(-8, 3)}).values()] == [
        [-1, 3]
    ]


def test_a_function_that_calls_itself(cpu):
    assert "nest more than 64 deep" in refusal(
        cpu, with_functions(helper.make_node("Inner", ["a"], ["b"], domain="my"))
    )


def test_every_problem_is_in_one_message(cpu):
    def build(op, x, sizes):
        first = op.Relu(op.Strange(x))
        return [op.Odd(first, domain="com.example"), op.Squeeze(x, sizes), op.MatMul(x, random(4, 2))]

    assert refusal(cpu, make_model(build, Input("n", 3), Input(2, dtype="int64"))).splitlines() == [
        "the model has 4 problems:",
        "  node 'strange0' (Strange): this operator is not supported",
        "  node 'odd2' (com.example.Odd): this operator is not supported",
        "  node 'squeeze3' (Squeeze): input 'x1' is known only at run time, but must be a constant",
        "  node 'matmul4' (MatMul): cannot multiply [n, 3] by [4, 2]: 3 is not 4",
    ]


WRONG_NODES = {
    "cannot broadcast [2, 3] with [4]": lambda op, x: op.Add(x, random(4)),
    "are float32 and int64": lambda op, x: op.Add(x, 1),
    "input 1 is missing": lambda op, x: op.Add(x),
    "has 3 inputs, but takes at most 2": lambda op, x: op.Add(x, x, x),
    "'ghost' is not an input": lambda op, x: op.Add(x, "ghost"),
    "it has no output 1": lambda op, x: op.Relu(x, outputs=2),
    "attribute 'alhpa' is not supported": lambda op, x: op.Elu(x, alhpa=1.0),
    "attribute 'alpha' has the type INT, not FLOAT": lambda op, x: op.Elu(x, alpha=1),
    "attribute 'keepdims' must be 0 or 1": lambda op, x: op.ReduceSum(x, keepdims=2),
    "attribute 'axis' is missing": lambda op, x: op.Concat(x, x),
    "must be one of constant, reflect": lambda op, x: op.Pad(x, [0, 1, 0, 1], mode="mirror"),
    "axis 2 is out of range": lambda op, x: op.Softmax(x, axis=2),
    "cannot reshape [2, 3] to [4, -1]": lambda op, x: op.Reshape(x, [4, -1]),
    "index 2 is out of range": lambda op, x: op.Gather(x, 2),
    "needs at least 3 axes": lambda op, x: op.Conv(x, x),
    "window is larger": lambda op, x: op.MaxPool(op.Unsqueeze(x, [0]), kernel_shape=[4]),
    "attribute 'strides' cannot hold 0": lambda op, x: op.MaxPool(
        op.Unsqueeze(x, [0]), kernel_shape=[1], strides=[0]
    ),
    "element type string": lambda op, x: op.Cast(x, to=TensorProto.STRING),
    "a size cannot be negative": lambda op, x: op.ConstantOfShape([-2]),
    "is too large": lambda op, x: op.Expand(x, [2**40, 2**40, 1, 1]),
    f"the size {-(2**63)} is too large": lambda op, x: op.Reshape(x, [-(2**63), 3]),
    f"the size {2**63 - 1} is too large": lambda op, x: op.Pad(x, [0, 0, 0, 2**63 - 1], mode="reflect"),
    "attribute 'axis' cannot hold": lambda op, x: op.Flatten(x, axis=-(2**63)),
    "one count of iterations, not 0": lambda op, x: op.Loop(np.zeros(0, "int64"), None, x),
}


@pytest.mark.parametrize("message", WRONG_NODES)
def test_a_wrong_node_is_named(cpu, message):
    text = refusal(cpu, make_model(WRONG_NODES[message], Input(2, 3)))
    assert text.startswith("node '")
    assert message in text


@pytest.mark.parametrize(("opset", "message"), [(6, "supported from opset 7"), (99, "uses opset 99")])
def test_unknown_opsets(cpu, opset, message):
    assert message in refusal(cpu, make_model(lambda op, x: op.Add(x, x), Input(2), opset=opset))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": [1]}, "The inputs are: x0"),
        ({"x0": [1]}, "it has 2 axes"),
        ({"x0": [1, 4]}, "fixes axis 1 at 3"),
    ],
)
def test_wrong_shapes_from_the_caller(cpu, shapes, message):
    assert message in refusal(cpu, doubling(), shapes=shapes)


def test_a_cycle(cpu):
    model = doubling()
    model.graph.node[0].input[0] = model.graph.node[1].output[0]
    assert "cycle" in refusal(cpu, model)


def test_a_tensor_with_too_few_bytes(cpu):
    model = doubling()
    model.graph.initializer[0].raw_data = bytes(8)
    assert "tensor 'c0' holds 8 bytes, but float32[3] takes 12" in refusal(cpu, model)


def test_a_file_cut_anywhere(tmp_path):
    whole = doubling().SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(planish.Error, match=r"cut\.onnx' is not an ONNX model"):
            planish.compile(tmp_path / "cut.onnx")


def test_a_pointer_from_git_lfs(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    with pytest.raises(planish.Error, match="Git LFS"):
        planish.compile(tmp_path / "m.onnx")


def test_external_data_that_is_cut_or_missing(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "weights é.bin"
    onnx.save(doubling(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert_doubles(planish.compile(path))
    data.write_bytes(bytes(4))
    with pytest.raises(planish.Error, match=r"tensor 'c0' takes 12 bytes .* which has only 4"):
        planish.compile(path)
    data.unlink()
    with pytest.raises(planish.Error, match=data.name):
        planish.compile(path)


def test_sizes_that_do_not_fit_at_run_time(device):
    program = device.compile(make_model(lambda op, a, b: op.Add(a, b), Input("n"), Input("m")))
    # A module's messages are constants.
    sizes = "" if device.target == "wasm" else ": 2 is not 3"
    with pytest.raises(
        planish.Error, match=r"node 'add0' \(Add\): cannot broadcast \[n\] with \[m\]" + sizes
    ):
        program.run({"x0": random(2), "x1": random(3)})


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63)])
def test_an_index_out_of_range_at_run_time(device, index):
    program = device.compile(make_model(lambda op, i: op.Gather(random(3, 20), i), Input(2, dtype="int64")))
    with pytest.raises(planish.Error, match=r"node 'gather0' \(Gather\).*out of range"):
        program.run({"x0": np.array([0, index])})
    assert_agree(*program.run({"x0": np.array([0, 2])}).values(), random(3, 20)[::2])


@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_integer_division_by_zero(device, name):
    program = device.compile(make_model(lambda op, x: getattr(op, name)(7, x), Input("n", dtype="int64")))
    with pytest.raises(planish.Error, match=rf"\({name}\).*zero"):
        program.run({"x0": np.array([1, 0, 2])})
    assert [y.tolist() for y in program.run({"x0": np.array([3])}).values()] == [[2 if name == "Div" else 1]]


def test_weights_over_2_gb_are_mapped_rather_than_read(tmp_path):
    tables, rows, columns = 36, 1 << 16, 1 << 10
    model = make_model(lambda op, x: [op.Gather(f"t{i}", x) for i in range(tables)], Input(1, dtype="int64"))
    with (tmp_path / "m.data").open("wb") as data:
        for i in range(tables):
            table = model.graph.initializer.add(
                name=f"t{i}", dims=[rows, columns], data_type=TensorProto.UINT8
            )
            table.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "m.data",
                "offset": i * rows * columns,
                "length": rows * columns,
            }.items():
                table.external_data.add(key=key, value=str(value))
            data.seek((i + 1) * rows * columns - 1)
            data.write(bytes([i + 1]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command = ["time", "-f", "%M", "planish", "compile", tmp_path / "m.onnx"]
    assert int(subprocess.run(command, capture_output=True, check=True).stderr) < 500_000  # KiB
    outputs = planish.load(tmp_path / "m.pln").run({"x0": np.array([-1])})
    (tmp_path / "m.pln").unlink()
    assert [y[0, -1] for y in outputs.values()] == list(range(1, tables + 1))


def test_tied_embeddings_are_stored_once(cpu):
    table = random(1001, 96)

    def build(op, ids):
        shared = op.constant(table)
        return op.MatMul(op.Tanh(op.Gather(shared, ids)), op.Transpose(shared))

    inputs = Input("b", "n", dtype="int64", below=1001)
    cpu.check(build, inputs, sizes=[{"b": 2, "n": 13}])
    cpu.compile(make_model(build, inputs)).save(cpu.folder / "m.pln")
    assert (cpu.folder / "m.pln").stat().st_size < 1.3 * table.nbytes
