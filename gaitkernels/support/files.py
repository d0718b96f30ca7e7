"""Output files that never replace something by accident, or stand half written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_new(path: str | Path, overwrite: bool) -> Path:
    """Refuse a file or non-empty folder that exists, unless `overwrite`. Call it before the work."""
    path = Path(path)
    if not overwrite and (any(path.iterdir()) if path.is_dir() else path.exists()):
        raise FileExistsError(f"{path} already exists; give another path, or --overwrite to replace it.")
    return path


def check_new_file(path: str | Path, overwrite: bool) -> Path:
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of the file to write.")
    return check_new(path, overwrite)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
