"""Imports run one way."""

import ast
from pathlib import Path

import gaitkernels

PACKAGE = Path(gaitkernels.__file__).parent
# Each imports only from those before it, as in CONTRIBUTING.md.
ORDER = """
    atomic distributed checkpoint reference ops functional nn models support doctor integrations
    data tuner evaluation training pictures demo cli __main__
""".split()  # noqa: SIM905


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                package, _, inner = name.partition(".")
                if package == "gaitkernels" and inner and not inner.startswith("_"):
                    part = inner.partition(".")[0]
                    yield part if part in ORDER else getattr(gaitkernels, part).__module__.split(".")[1]


def test_each_part_imports_only_from_earlier_ones():
    backwards = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        backwards += [(path, part) for part in imported_parts(path) if ORDER.index(part) > ORDER.index(own)]
    assert backwards == []
