"""Walks in OpenGait's `.pkl` files, read without running anything in them."""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaitkernels.data.dropped import Dropped, UnusableError
from gaitkernels.data.frames import Frames, as_uint8
from gaitkernels.data.walk import Walk

# numpy's own unpickling hooks trust their arguments. These stand-ins only collect them, and
# `np.frombuffer`, which cannot make objects, builds the array.


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code


def _from_buffer(
    data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: tuple[int, ...] | None = None
) -> NDArray[Any]:
    """Newer numpy releases pickle a transposed array as it lies in memory, with its `axes`."""
    array = np.frombuffer(data, dtype.code).reshape(shape, order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(axes)


class _Array:
    def __init__(self, *_: object) -> None:
        self.values: NDArray[Any] | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.values = _from_buffer(data, dtype, shape, "F" if fortran else "C")


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # bytes, in protocol 2
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if qualified not in _STAND_INS:
            raise UnusableError(f"refused .pkl that holds more than an array ({qualified})")
        return _STAND_INS[qualified]


def load_array(path: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            content = _ArrayUnpickler(file).load()
    except UnusableError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UnusableError("empty, damaged or unreadable .pkl") from error
    array = content.values if isinstance(content, _Array) else content
    if not isinstance(array, np.ndarray):
        raise UnusableError(".pkl that is not one array")
    return array


@dataclass(frozen=True, slots=True)
class PickledWalk(Walk):
    """One array of frames that are already aligned."""

    def read(self, dropped: Dropped) -> Frames:
        array = load_array(self.path)
        if array.ndim != 3 or array.size == 0:
            raise UnusableError(".pkl whose array is empty or not [frames, height, width]")
        try:
            return as_uint8(array)
        except ValueError as error:
            raise UnusableError(".pkl whose values are not in 0-1 or 0-255") from error
