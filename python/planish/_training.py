"""Trains nested parameters that stay on a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

from numpy.typing import DTypeLike

from . import _native, _recording
from ._arrays import adapt, tensor
from ._jit import NumberNeeded
from ._options import Options, apply
from ._program import Path, Program, compile_options
from ._trees import Structure, flatten


@dataclass(frozen=True)
class SGD:
    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    _kind: ClassVar[int] = 0


@dataclass(frozen=True)
class Adam:
    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0
    _kind: ClassVar[int] = 1


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2
    _kind: ClassVar[int] = 2


def _named(tree: Any, root: str) -> tuple[list[tuple[str, _native.Tensor]], Structure]:
    leaves, structure = flatten(tree)
    names = structure.names("" if structure.kind is dict else root)
    return list(zip(names, map(tensor, leaves), strict=True)), structure


class Trainer:
    """Minimises `loss(parameters, *batch)`. The loss, its gradients and the update are one program.

    buffers: arrays without gradients. With them, `loss(parameters, buffers, *batch)` gives the loss
        and their next values.
    mixed_precision: "float16" or "bfloat16", in which the loss then sees float32 parameters and batches.
    distributed: averages over the processes of `mpirun`.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        parameters: Any,
        optimizer: SGD | Adam,
        device: str | None = None,
        *,
        buffers: Any = None,
        mixed_precision: DTypeLike | None = None,
        distributed: bool = False,
        precision: str = "f32",
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        natives = compile_options(precision=precision), _native.LoadOptions(device, threads or 0, False)
        apply(options, *natives)
        self._loss = loss
        self._has_buffers = buffers is not None
        self._batch: Structure | None = None
        named_parameters, self._parameters = _named(parameters, "parameters")
        named_buffers, self._buffers = _named(buffers, "buffers")
        self._parameter_count = len(named_parameters)
        self._native = _recording._Trainer(
            named_parameters, named_buffers, optimizer, mixed_precision, distributed, *natives
        )

    def step(self, *batch: Any) -> float:
        """Updates the parameters, and returns the loss from before. A step that fails changes nothing."""
        return float(self._with_batch(self._native.step, batch))

    def program(self, *batch: Any) -> Program:
        return Program(self._with_batch(self._native.program, batch))

    def estimate_memory(self, *batch: Any) -> int:
        """The bytes on the device that the trainer holds during such a step."""
        return int(self._with_batch(self._native.estimate_memory, batch))

    @property
    def parameters(self) -> Any:
        """A copy, as NumPy arrays."""
        return self._parameters.fill(self.state().values())

    @property
    def buffers(self) -> Any:
        return self._buffers.fill(list(self.state().values())[self._parameter_count :])

    @property
    def learning_rate(self) -> float:
        return self._native.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._native.learning_rate = rate

    def state(self) -> dict[str, Any]:
        """Copies of the parameters, the buffers and the optimiser's own arrays, by name."""
        return {name: array.numpy() for name, array in self._native.state()}

    def save(self, path: Path) -> None:
        """Writes `state()` as a safetensors file."""
        self._native.save(path)

    def load(self, path: Path) -> None:
        self._native.load(path)

    def _with_batch(self, use: Callable[..., Any], batch: tuple[Any, ...]) -> Any:
        structure = self._batch or flatten(batch)[1]
        leaves = structure.leaves_of(batch, "a batch, which must be built like the first one,")

        def loss(parameters: list[Any], buffers: list[Any], arrays: list[Any]) -> list[Any]:
            if not self._has_buffers:
                return [self._loss(self._parameters.fill(parameters), *structure.fill(arrays))]
            value, after = self._loss(
                self._parameters.fill(parameters), self._buffers.fill(buffers), *structure.fill(arrays)
            )
            return [value, *self._buffers.leaves_of(after, "the loss's buffers")]

        try:
            result = use(
                loss, tuple([leaf if type(leaf) in (int, float) else adapt(leaf) for leaf in leaves])
            )
        except NumberNeeded:
            raise _native.Error(
                "a number in a batch may change from step to step, so Python cannot act on it"
            ) from None
        self._batch = structure
        return result
