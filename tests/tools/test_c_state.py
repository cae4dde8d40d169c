"""The C API's state functions, on a model that the compiler made."""

import ctypes
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
from test_libraries import library

import planish
from small_models import write_running_sum


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("rank", c_size_t),
        ("shape", c_void_p),
        ("data", c_void_p),
        ("on_device", c_int32),
    )


def test_states_grow_fork_and_go_back(tmp_path):
    path = tmp_path / "s.pln"
    planish.compile(
        write_running_sum(tmp_path / "s.onnx"), state={"past.*": "present.*"}, outputs=["total"]
    ).save(path)
    c = ctypes.CDLL(library("planish_runtime"))
    c.planish_last_error.restype = ctypes.c_char_p
    program, context, first, second = (c_void_p() for _ in range(4))
    assert c.planish_program_load(bytes(path), None, byref(program)) == 0
    assert c.planish_context_create(program, byref(context)) == 0
    assert c.planish_state_create(program, c_int64(5), c_int64(1), byref(first)) == 0
    c.planish_program_free(program)

    def add(state, tokens, value):
        x, total = np.full((1, tokens, 4), value / 4, np.float32), np.zeros((), np.float32)
        shape = np.array(x.shape)
        given, result = Tensor(1, 3, shape.ctypes.data, x.ctypes.data), Tensor(1, 0, None, total.ctypes.data)
        assert c.planish_context_set_state(context, state) == 0
        status = c.planish_context_run(context, byref(given), c_size_t(1), byref(result), c_size_t(1))
        return c.planish_last_error().decode() if status else total.item()

    def length(state):
        result = c_int64()
        assert c.planish_state_length(state, byref(result)) == 0
        return result.value

    assert add(first, 3, 1) == 3
    assert c.planish_state_copy(first, byref(second)) == 0
    assert (add(first, 1, 10), add(second, 2, 100), add(None, 1, 7)) == (13, 203, 7)
    assert "5" in add(second, 1, 1)
    assert (length(first), length(second)) == (4, 5)
    assert c.planish_state_truncate(second, c_int64(6)) == 1
    assert c.planish_state_truncate(second, c_int64(2)) == c.planish_state_reset(first) == 0
    assert (add(first, 1, 1), add(second, 1, 20)) == (1, 22)
    c.planish_context_free(context)
    c.planish_state_free(first)
    c.planish_state_free(second)
