"""Checkpoints: a folder with `checkpoint.json` and the safetensors file that it names.

A save writes a new tensor file, swaps the JSON in one atomic step, and only then deletes the old tensor file. So a
kill at any moment leaves one whole checkpoint.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from lessons_lib.errors import InputError
from lessons_lib.files import write_atomically

FORMAT_VERSION = 1
INDEX = "checkpoint.json"
SHIPPED = Path(__file__).parents[1] / "checkpoints"


class Checkpoint(NamedTuple):
    record: dict[str, Any]
    tensors: dict[str, Tensor]

    def group(self, name: str) -> dict[str, Tensor]:
        """The tensors stored under `name/`."""
        return {key.partition("/")[2]: tensor for key, tensor in self.tensors.items() if key.startswith(f"{name}/")}

    @classmethod
    def of(cls, record: dict[str, Any], **groups: dict[str, Tensor]) -> "Checkpoint":
        """A JSON `record` with named groups of tensors."""
        named = {f"{group}/{key}": tensor for group, tensors in groups.items() for key, tensor in tensors.items()}
        return cls(record, {key: tensor.contiguous() for key, tensor in named.items()})

    def save(self, folder: Path) -> None:
        """Replace the folder's checkpoint with this one."""
        if not all(tensor.isfinite().all() for tensor in self.tensors.values()):
            raise FloatingPointError("the network holds NaN or infinity")
        content = safetensors.torch.save(self.tensors)
        digest = _digest(self.record, content)
        current = folder / f"tensors-{digest[:12]}.safetensors"
        write_atomically(current, content)
        index = {"format_version": FORMAT_VERSION, "sha256": digest, **self.record}
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in index.items())
        write_atomically(folder / INDEX, f"{{\n{lines}\n}}\n".encode())
        for old in folder.glob(f"tensors-{'[0-9a-f]' * 12}.safetensors*"):
            if old != current:
                old.unlink()


def _digest(record: dict[str, Any], content: bytes) -> str:
    """Covers the record too, since a changed setting changes what the weights mean."""
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode() + content).hexdigest()


def load_checkpoint(folder: str | Path) -> Checkpoint:
    folder = Path(folder)
    folder = folder.parent if folder.name == INDEX else folder
    if not (folder / INDEX).is_file():
        raise InputError(f"no checkpoint in {folder}: it has no {INDEX}")
    try:
        record = json.loads((folder / INDEX).read_bytes())
        version, digest = record.pop("format_version"), str(record.pop("sha256"))
    except (ValueError, KeyError, AttributeError, TypeError):
        raise InputError(f"the checkpoint in {folder} is corrupt: {INDEX} is not a checkpoint's JSON") from None
    if version != FORMAT_VERSION:
        raise InputError(f"the checkpoint in {folder} has format {version!r}; this release reads {FORMAT_VERSION}")
    stored = folder / f"tensors-{digest[:12]}.safetensors"
    if not stored.is_file():
        raise InputError(f"the checkpoint in {folder} is corrupt: {stored.name!r} is missing")
    content = stored.read_bytes()
    if _digest(record, content) != digest:
        raise InputError(f"the checkpoint in {folder} is corrupt: its files do not match their checksum")
    return Checkpoint(record, safetensors.torch.load(content))
