"""A pytest plugin that registers mock devices. They stay for good, so it needs a process of its own."""

import ctypes
import shutil
from pathlib import Path

from onnx import TensorProto

CPU, DISCRETE, INTEGRATED, SOFTWARE = range(4)


class Mock(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("delay_microseconds", "refuses_code", "is_lost", "runs", "loaded", "allocations")
    ]


library = ctypes.CDLL(Path(shutil.which("planish")).resolve().parents[1] / "lib/libmock_driver.so")
library.registerMock.restype = ctypes.POINTER(Mock)
library.planish_last_error.restype = ctypes.c_char_p


def register(name, kind, target="cpu", only_dtype=0):
    mock = library.registerMock(name.encode(), kind, target.encode(), only_dtype)
    if not mock:
        raise ValueError(library.planish_last_error().decode())
    return mock.contents


MOCKS = {
    "emulated": register("emulated", SOFTWARE),
    "builtin": register("builtin", INTEGRATED),
    "card": register("card", DISCRETE),
    "floats": register("floats", DISCRETE, only_dtype=TensorProto.FLOAT),
    "exotic": register("exotic", DISCRETE, target="abacus"),
}
