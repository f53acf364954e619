"""The course's notebooks, and the learner's own copy of them.

A workspace remembers a fingerprint of each file as it was handed out. A file that still has that fingerprint holds no
work, so a newer version may replace it. Any other file is the learner's, and is never written to.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lessons_lib.errors import InputError
from lessons_lib.files import write_atomically

#: The lessons link to the pages under docs/, so those travel with them.
FOLDERS = ("notebooks", "exercises", "solutions", "docs")
FIRST_LESSON = "notebooks/00_start_here.ipynb"
_RECORD = ".learn2search-workspace.json"


def course_root() -> Path:
    """The folder that holds `FOLDERS`: inside the package when installed from a wheel, else the checkout."""
    package = Path(__file__).resolve().parent
    return package / "course" if (package / "course").is_dir() else package.parent


def default_workspace() -> Path:
    """`workspace` in a checkout, where git ignores it; otherwise a folder in the learner's home."""
    root = course_root()
    return root / "workspace" if (root / "start.py").exists() else Path.home() / "learn2search-workspace"


@dataclass
class Changes:
    """What `copy_course` did, as paths within the workspace."""

    added: list[str] = field(default_factory=list)
    refreshed: list[str] = field(default_factory=list)  # untouched, and replaced by a newer version
    kept: list[str] = field(default_factory=list)  # changed by the learner
    outdated: list[str] = field(default_factory=list)  # changed by the learner, and the course has a newer version

    def lines(self) -> list[str]:
        """The same in words."""
        lines = (
            [f"Copied {name}" for name in self.added] if len(self.added) < 6 else [f"Copied {len(self.added)} files"]
        )
        lines += [f"Refreshed {name}" for name in self.refreshed]
        lines += [f"Kept your {name}" for name in self.kept]
        lines += [
            f"Kept your {name}. To get the course's version, rename yours and run this again" for name in self.outdated
        ]
        return lines or ["Everything is up to date"]


def _course_files(root: Path, solutions: bool) -> Iterator[str]:
    for folder in FOLDERS:
        for path in sorted((root / folder).rglob("*")) if solutions or folder != "solutions" else []:
            name = path.relative_to(root)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                yield name.as_posix()


def clear_outputs(notebook: dict[str, Any]) -> None:
    """Make a notebook look as if it had never been run."""
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)


def _learner_copy(path: Path) -> bytes:
    """A course file's content, less any outputs, which would give away what the learner is asked to predict."""
    if path.suffix != ".ipynb":
        return path.read_bytes()
    notebook = json.loads(path.read_bytes())
    clear_outputs(notebook)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def _fingerprint(name: str, content: bytes) -> str:
    """A hash of what a learner could lose. Merely opening and saving a notebook changes only its metadata."""
    if name.endswith(".ipynb"):
        try:
            cells = json.loads(content)["cells"]
            work = [[cell["cell_type"], "".join(cell["source"]), cell.get("outputs") or []] for cell in cells]
            content = json.dumps(work).encode()
        except (ValueError, LookupError, TypeError):
            pass  # A damaged notebook matches nothing, so it is kept for its owner to rescue.
    return hashlib.sha256(content).hexdigest()


def _read_record(folder: Path) -> tuple[dict[str, Any], bool]:
    """The fingerprints of the files as handed out, and whether the workspace takes solutions."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return dict(record["files"]), bool(record["solutions"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return {}, True  # With no record, every file that differs from the course's counts as changed.


def copy_course(folder: Path, solutions: bool | None = None, source: Path | None = None) -> Changes:
    """Make `folder` a workspace, or bring it up to date.

    `solutions=False` leaves the solutions out; None repeats the last choice. `source` is the course to copy.
    """
    source = (source or course_root()).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a workspace needs a folder")
    if folder.resolve() == source or any(folder.resolve().is_relative_to(source / name) for name in FOLDERS):
        raise InputError(f"{folder} holds the course's originals; choose another folder for your copy")
    handed_out, had_solutions = _read_record(folder)
    solutions = had_solutions if solutions is None else solutions
    if solutions is False and had_solutions and any((folder / "solutions").glob("*")):
        raise InputError(f"{folder} already holds solutions; delete that subfolder, or choose a new folder")
    changes = Changes()
    for name in _course_files(source, solutions):
        path, content = folder / name, _learner_copy(source / name)
        newest = _fingerprint(name, content)
        present = _fingerprint(name, path.read_bytes()) if path.exists() else None
        if present not in (None, newest, handed_out.get(name)):
            (changes.kept if handed_out.get(name) == newest else changes.outdated).append(name)
            continue
        if present != newest:
            write_atomically(path, content)  # Half a notebook would later pass for the learner's work.
            (changes.refreshed if present else changes.added).append(name)
        handed_out[name] = newest
    write_atomically(folder / _RECORD, json.dumps({"solutions": solutions, "files": handed_out}, indent=1).encode())
    return changes
