"""A command's files: finding a run's model, and outputs that never replace something by accident."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

MODEL_FILE = "model.pt"


def model_file(path: str | Path) -> Path:
    """A checkpoint, or the one in a run's folder."""
    if not Path(path).is_dir():
        return Path(path)
    if not Path(path, MODEL_FILE).exists():
        raise FileNotFoundError(f"{path} is not the folder of a trained run: it has no {MODEL_FILE}.")
    return Path(path, MODEL_FILE)


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written to. Like the checks below, call it before the work."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file, and the output needs a folder there.")
    if not os.access(existing, os.W_OK):
        raise PermissionError(f"The folder {existing} cannot be written to.")


def check_new_folder(path: str | Path, overwrite: bool) -> Path:
    path = Path(path)
    check_writable(path)
    if not overwrite and path.exists() and any(path.iterdir()):
        raise FileExistsError(f"{path} is not empty; give another folder, or --overwrite to write into it.")
    return path


def check_new_file(path: str | Path, overwrite: bool) -> Path:
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of the file to write.")
    check_writable(path.parent)
    if not overwrite and path.exists():
        raise FileExistsError(f"{path} already exists; give another path, or --overwrite to replace it.")
    return path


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
