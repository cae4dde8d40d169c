"""Those functions of the C API that need the compiler, or a model that it has made."""

import ctypes
import threading
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
from test_libraries import library

import planish
from small_models import write_counting_loop, write_running_sum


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


def test_another_thread_cancels_one_run(tmp_path):
    planish.compile_to_file(write_counting_loop(tmp_path / "m.onnx"), tmp_path / "m.pln")
    c = ctypes.CDLL(library("planish_runtime"))
    program, context = c_void_p(), c_void_p()
    assert c.planish_program_load(bytes(tmp_path / "m.pln"), None, byref(program)) == 0
    assert c.planish_context_create(program, byref(context)) == 0

    def count_to(end):
        x, trips, y, shape = np.zeros(1, "f"), np.array(end), np.zeros(1, "f"), np.array([1])
        given = (Tensor * 2)((1, 1, shape.ctypes.data, x.ctypes.data), (7, 0, None, trips.ctypes.data))
        result = Tensor(1, 1, shape.ctypes.data, y.ctypes.data)
        return c.planish_context_run(context, given, c_size_t(2), byref(result), c_size_t(1)), y.item()

    threading.Timer(0.05, c.planish_context_cancel, [context]).start()
    assert [count_to(2**62), count_to(3)] == [(1, 0), (0, 3)]
    c.planish_context_free(context)
    c.planish_program_free(program)


def test_which_equations_a_device_supports():
    c, cpu, answer = ctypes.CDLL(library("planish")), c_void_p(), ctypes.c_bool()
    assert c.planish_capabilities_of(b"cpu", byref(cpu)) == 0
    for equation, expected in {b"ik,kj->ij": True, b"ik,kj->iz": False}.items():
        assert (c.planish_supports_einsum(cpu, equation, 1, byref(answer)), answer.value) == (0, expected)
    c.planish_capabilities_free(cpu)
