"""Arrays cross into and out of the module without copies where they can, and always with their values."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import planish

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("wrap", [np.asarray, read_only, Foreign, memoryview])
def test_a_dense_array_is_shared(wrap):
    tensor = planish.tensor(wrap(GRID))
    assert (tensor.dtype, tensor.shape, tensor.device) == ("float32", (4, 6), "cpu")
    assert np.shares_memory(tensor.numpy(), GRID)
    assert np.shares_memory(np.from_dlpack(tensor), GRID)


AWKWARD = {
    "transposed": GRID.T,
    "reversed": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[1], (3, 6)),
    "big-endian": GRID.astype(">f4"),
    "unaligned": np.frombuffer(b"." + GRID.tobytes(), np.float32, offset=1),
    "field": np.array([(1, 2.5), (3, 4.5)], "i1,f4")["f1"],
    "empty": GRID[:0],
    "scalar": np.float32(3),
    "bfloat16": GRID.astype(ml_dtypes.bfloat16).T,
    "list": [[1, 2], [3, 4]],
}


@pytest.mark.parametrize("device", planish.devices())
@pytest.mark.parametrize("kind", AWKWARD)
def test_any_layout_keeps_its_values(kind, device):
    expected = np.asarray(AWKWARD[kind])
    result = planish.tensor(AWKWARD[kind], device).numpy()
    assert (result.dtype.name, result.shape) == (expected.dtype.name, expected.shape)
    assert result.tolist() == expected.tolist()


def test_a_tensor_holds_its_array_and_then_lets_go():
    array = GRID.copy()
    alive = weakref.ref(array)
    view = planish.tensor(array).numpy()
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


@pytest.mark.parametrize("value", [np.array(["a"]), np.ones(2, np.complex64), None, [[1], [2, 3]]])
def test_what_is_not_numbers_is_refused(value):
    with pytest.raises(planish.Error, match=r"array of numbers|not supported"):
        planish.tensor(value)
