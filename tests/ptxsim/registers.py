"""The layout of a warp's registers."""

import re
import struct
from typing import Any

from tests.ptxsim.errors import Unsupported
from tests.ptxsim.parse import Register

LANES = 32
SHARED_BASE = 1024
SPECIAL_REGISTERS = (
    "%tid.x",
    "%laneid",
    "%warpid",
    *[f"%{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"],
)


class Registers:
    """Gives each register its place. A number is a register too, which starts with that value and is never written."""

    def __init__(self, threads: int) -> None:
        self.initial = bytearray()
        self.places: dict[Any, int] = {}
        self.symbols = {"global_smem": SHARED_BASE, "%ntid.x": threads, "%tid.y": 0, "%tid.z": 0}
        self.symbols["__local_depot0"] = 0
        for name in SPECIAL_REGISTERS:
            self._place((name, 4), b"\xff" * 4)

    def _place(self, key: Any, value: bytes) -> int:
        if key not in self.places:
            self.places[key] = len(self.initial)
            self.initial += (value * LANES).ljust(64, b"\0")
        return self.places[key]

    def _number(self, text: str) -> int:
        if text in self.symbols:
            return self.symbols[text]
        if match := re.fullmatch(r"0[fd]([0-9A-Fa-f]+)", text):
            return int(match[1], 16)
        if match := re.fullmatch(r"(-?(?:0[xX][0-9A-Fa-f]+|[1-9]\d*|0))U?", text):
            return int(match[1], 0)
        if match := re.fullmatch(r"global_smem ?\+ ?(\d+)", text):
            return SHARED_BASE + int(match[1])
        raise Unsupported(f"the operand {text}")

    def __call__(self, operand: Any, width: int) -> int:
        """The place of an operand that must be `width` bytes wide."""
        if isinstance(operand, Register) and operand.width == width:
            return self._place(operand, b"\xff" * width if width > 1 else b"\0")
        if not isinstance(operand, str):
            raise Unsupported(f"the operand {operand} where {width} bytes are expected")
        if operand == "_" or (operand, width) in self.places:
            return self._place((operand, width), bytes(width))
        number = self._number(operand)
        return self._place(
            (operand, width), struct.pack("Q", number % 2**64)[:width] if width > 1 else bytes([number != 0])
        )
