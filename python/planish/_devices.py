"""Names of devices, and whether one can run a file."""

from os import PathLike
from typing import Self

from . import _native


class Device(str):
    """A device's name in its usual spelling, whether or not this machine has it. Any `str` serves as well."""

    def __new__(cls, name: str = "cpu") -> Self:
        return super().__new__(cls, _native.device_name(name))

    @property
    def kind(self) -> str:
        return self.partition(":")[0]

    @property
    def ordinal(self) -> int:
        return int(self.partition(":")[2] or 0)


def can_execute_on(file: str | PathLike[str], device: str) -> bool:
    """For a .pln file, or an ONNX model, which it compiles. `why_cannot_execute_on` gives the reason."""
    return _native.why_cannot_execute_on(file, device) is None
