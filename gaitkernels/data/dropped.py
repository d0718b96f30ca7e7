"""The record of what could not be used, by reason."""

from pathlib import Path

from gaitkernels.support.names import natural_key

PATHS_SHOWN = 3


class UnusableError(ValueError):
    """One frame or walk cannot be used. The message is the reason, the same for all its kind."""


class Dropped(dict[str, list[str]]):
    """The paths of the frames and walks left out, by reason."""

    def add(self, reason: object, path: str | Path) -> None:
        self.setdefault(str(reason), []).append(str(path))

    def __str__(self) -> str:
        lines = []
        for reason, paths in sorted(self.items()):
            lines.append(f"Dropped {len(paths):,}: {reason}")
            lines += [f"  {path}" for path in sorted(paths, key=natural_key)[:PATHS_SHOWN]]
            if len(paths) > PATHS_SHOWN:
                lines.append(f"  and {len(paths) - PATHS_SHOWN:,} more")
        return "\n".join(lines)

    def after(self, text: str) -> str:
        """`text`, then this summary if anything was dropped."""
        return f"{text}\n{self}" if self else text
