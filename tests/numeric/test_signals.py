"""Recurrent layers, Fourier transforms, and resampling that depends on data."""

import numpy as np
import pytest
from harness import Input, assert_agree, each, f32, onnx_reference, random, weights

LAYERS = {
    "lstm": ("LSTM", 4, {}),
    "lstm_clipped": ("LSTM", 4, {"clip": 0.7, "input_forget": 1}),
    "gru": ("GRU", 3, {}),
    "gru_linear": ("GRU", 3, {"linear_before_reset": 1}),
    "rnn": ("RNN", 1, {}),
}


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize("layer", LAYERS)
def test_recurrent_layers_with_rows_of_different_lengths(device, layer, direction):
    operator, gates, attributes = LAYERS[layer]
    ways, hidden, states = 1 + (direction == "bidirectional"), 20, 1 + (operator == "LSTM")

    def build(op, x, shortfall, *initial):
        matrices = [weights(ways * gates * hidden, size).reshape(ways, -1, size) for size in (7, hidden)]
        lengths = op.Max(op.Sub(op.Cast(op.Shape(x, end=1), to=6), shortfall), np.int32(1))
        inputs = [x, *matrices, weights(ways, 2 * gates * hidden), lengths, *initial]
        inputs += [random(ways, 3 * hidden)] if operator == "LSTM" else []
        return getattr(op, operator)(
            *inputs, hidden_size=hidden, direction=direction, outputs=1 + states, **attributes
        )

    inputs = [Input("t", "b", 7), Input("b", dtype="int32", below=4), *[Input(ways, "b", hidden)] * states]
    device.check(build, *inputs, sizes=each(t=[1, 9], b=[1, 5]))


def test_each_direction_has_its_own_activations(device):
    def build(op, x):
        options = {
            "activations": ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"],
            "activation_alpha": [0.3, 0.1],
        }
        options |= {"activation_beta": [0.4], "hidden_size": 4, "direction": "bidirectional"}
        return op.GRU(x, weights(2, 12, 3), weights(2, 12, 4), **options)

    device.check(build, Input(5, 2, 3))


@pytest.mark.parametrize("length", [1, 7, 1000, 48000])
def test_fourier_transforms(device, length):
    def build(op, x):
        half = op.DFT(x, onesided=1)
        return [half, op.DFT(half, np.array(length), onesided=1, inverse=1), op.DFT(op.DFT(x), inverse=1)]

    x = random(2, length, 1)
    half, back, whole = device.run(build, x)
    expected = np.fft.rfft(x.astype(float), axis=1)
    assert_agree(half, np.concatenate([expected.real, expected.imag], 2).astype(np.float32))
    assert_agree(back, x)
    assert_agree(whole, np.concatenate([x, 0 * x], 2))


def test_stft_of_any_length(device):
    def build(op, x):
        return op.STFT(x, np.array(5), np.hanning(16).astype(np.float32))

    device.check(build, Input("b", "n", 1), sizes=each(b=[1, 3], n=[16, 203]))


@pytest.mark.parametrize("length", [4, 20, 1000])
def test_the_first_and_middle_frequencies_of_a_real_signal_are_exactly_real(device, length):
    half = device.run(lambda op, x: op.DFT(x, onesided=1), random(8, length, 1))
    assert (half[:, [0, -1], 0] < 0).any()
    np.testing.assert_array_equal(half[:, [0, -1], 1], 0)


def test_a_negative_real_frequency_has_the_angle_pi_as_exporters_compute_it(device):
    def build(op, x):
        spectrum = op.STFT(x, np.array(4), None, np.array(4))
        real, imaginary = (op.Gather(spectrum, part, axis=3) for part in (0, 1))
        slope = op.Atan(op.Div(imaginary, real))
        turned = op.Where(op.Greater(imaginary, 0.0), op.Add(slope, np.pi), op.Sub(slope, np.pi))
        return op.Where(op.Less(real, 0.0), turned, slope)

    x = f32(-5, 1, -2, 0)
    assert_agree(device.run(build, x.reshape(1, 4, 1))[0, 0], np.angle(np.fft.rfft(x)).astype(np.float32))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(0.7, 2.0), (1.37, 1 / 3)])
def test_scales_that_arrive_at_run_time_act_like_constants(device, mode, scales):
    def build(op, x, given):
        return [
            op.Resize(x, None, op.Concat([1.0, 1.0], s, axis=0), mode=mode) for s in (given, f32(*scales))
        ]

    assert_agree(*device.run(build, random(1, 2, 10, 9), f32(*scales)))


def test_antialiasing_images_of_any_size(device):
    def build(op, x):
        return op.Resize(x, None, None, [6, 5], axes=[2, 3], mode="cubic", antialias=1)

    sizes = each(h=[6, 31, 3], w=[17, 5, 40])
    device.check(build, Input(1, 2, "h", "w"), sizes=sizes, reference=onnx_reference)


def test_pooling_over_regions(device):
    regions = f32([0, 0, 0, 30, 20], [1, 3.3, 5, 9, 5], [1, -6, 8.5, 60, 19], [0, 70, 70, 80, 90])

    def build(op, x, regions):
        boxes, images = op.Slice(regions, [1], [5], [1]), op.Cast(op.Gather(regions, 0, axis=1), to=7)
        return [
            op.MaxRoiPool(x, regions, pooled_shape=[3, 2], spatial_scale=0.5),
            op.RoiAlign(x, boxes, images, output_height=3, output_width=2, spatial_scale=0.5),
        ]

    device.check(build, Input(2, 3, 12, 17), regions)
