"""PTX text to a list of statements, with registers resolved to their declarations."""

import re
from bisect import bisect
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from tests.ptxsim.errors import Unsupported


class Register(NamedTuple):
    name: str
    scope: int
    width: int


class Address(NamedTuple):
    base: Register | str
    offset: int


# A string is a number, a label, a special register, a variable or the sink `_`. A list is a vector or a pair `p|q`.
Scalar = Register | str
Operand = Scalar | Address | list[Scalar]


@dataclass(frozen=True)
class Statement:
    """`source` is the Python `file:line` that it came from, and `line` its own in the PTX."""

    opcode: str
    operands: list[Operand]
    guard: Register | None
    negated: bool
    text: str
    source: str
    line: int


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: dict[str, str]
    threads: int
    statements: list[Statement]
    labels: dict[str, int]


_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\((.*?)\)(.*?)(?=\{)", re.DOTALL)
_ITEM = re.compile(
    r"\s*(?:\.loc\s+(?P<file>\d+)\s+(?P<line>\d+).*|(?P<brace>[{}])|(?P<label>[\w$]+):(?!:)|(?P<text>[^;]*);)"
)
_STATEMENT = re.compile(r"(?:@(!?)(\S+) )?([\w.:]+) ?(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s][^,]*")


@cache
def width_of(kind: str) -> int:
    """The bytes of a PTX type, such as 4 for `f16x2`. A predicate takes one."""
    if kind == "pred":
        return 1
    if not (match := re.fullmatch(r"(?:[sufb]|bf|tf)(8|16|32|64)(x2)?", kind)):
        raise Unsupported(f"the type .{kind}")
    return int(match[1]) // 8 * (2 if match[2] else 1)


class _Scopes:
    def __init__(self) -> None:
        self.stack: list[tuple[int, dict[str, int]]] = []

    def declare(self, text: str) -> None:
        kind, names = re.findall(r"\.reg ?\.(\w+) (.*)", text)[0]
        for name in names.split(","):
            self.stack[-1][1][re.sub(r"<\d+>", "<>", name.strip())] = width_of(kind)

    def scalar(self, text: str) -> Scalar:
        text = text.strip()
        for scope, widths in reversed(self.stack):
            if width := widths.get(text) or widths.get(text.rstrip("0123456789") + "<>"):
                return Register(text, scope, width)
        return text

    def operand(self, text: str) -> Operand:
        if text[0] == "{" or "|" in text:
            return [self.scalar(each) for each in re.split("[,|]", text.strip("{}"))]
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            return Address(self.scalar(base), int(offset or "0", 0))
        return self.scalar(text)

    def statement(self, text: str, source: str, line: int) -> Statement:
        negated, name, opcode, operands = _STATEMENT.findall(text)[0]
        guard = self.scalar(name) if name else None
        if isinstance(guard, str):
            raise Unsupported(f"the guard of `{text}`")
        parsed = [self.operand(each) for each in _OPERAND.findall(operands)]
        return Statement(opcode, parsed, guard, bool(negated), text, source, line)


def parse(ptx: str) -> Kernel:
    files = {number: PurePath(path).name for number, path in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx)}
    ptx = re.sub(r"//.*", "", ptx)
    entry = _ENTRY.search(ptx)
    if entry is None or not (threads := re.search(r"\.(?:req|max)ntid (\d+)(?:, 1, 1)?\s", entry[3])):
        raise Unsupported("PTX without an entry of a fixed, one-dimensional size")
    parameters = {name: kind for kind, name in re.findall(r"\.param \.(\w+) (?:.* )?([\w$]+)", entry[2])}
    kernel, scopes, source = Kernel(entry[1], parameters, int(threads[1]), [], {}), _Scopes(), ""
    line_starts = [start.start() for start in re.finditer("^", ptx, re.MULTILINE)]
    for item in _ITEM.finditer(ptx, entry.end()):
        if item["file"]:
            source = f"{files.get(item['file'])}:{item['line']}"
        elif item["brace"] == "{":
            scopes.stack.append((item.start(), {}))
        elif item["brace"]:
            scopes.stack.pop()
            if not scopes.stack:
                break
        elif item["label"]:
            if item["label"] in kernel.labels:
                raise Unsupported(f"the repeated label {item['label']}")
            kernel.labels[item["label"]] = len(kernel.statements)
        elif (text := " ".join(item["text"].split())).startswith(".reg"):
            scopes.declare(text)
        elif text and not re.match(r"\.pragma|\.local .* __local_depot0", text):
            kernel.statements.append(scopes.statement(text, source, bisect(line_starts, item.start("text"))))
    return kernel
