"""Writing files that an interruption cannot leave half done."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Leave at `path` either what was there or all of `content`, whenever the process or the machine stops."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
