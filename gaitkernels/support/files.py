"""Output files that never replace something by accident."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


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
def sole_writer(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other commands from writing there. The lock ends with the process, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another command is writing to {folder}; give this one its own folder.") from None
    with lock:
        yield
