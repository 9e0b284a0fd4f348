"""Edits a checkpoint's files in place, to make bad ones."""

import json
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from tools.checkpoint.files import INDEX_FILE

LENGTH_BYTES = 8


def file_of(folder, tensor):
    return folder / json.loads((folder / INDEX_FILE).read_text())["weight_map"][tensor]


def truncate(path, size):
    """A negative `size` counts from the end."""
    path.write_bytes(path.read_bytes()[:size])


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@contextmanager
def edited_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextmanager
def edited_header(path):
    """The header of a safetensors file. The data stay as they are, and may lose their alignment."""
    raw = path.read_bytes()
    end = LENGTH_BYTES + int.from_bytes(raw[:LENGTH_BYTES], "little")
    header = json.loads(raw[LENGTH_BYTES:end])
    yield header
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(LENGTH_BYTES, "little") + text + raw[end:])


@contextmanager
def edited_tensors(path):
    """The tensors of a safetensors file, which stays well formed."""
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file(tensors, path)


def put_tensor(folder: Path, name: str, tensor: Tensor) -> None:
    """Adds or replaces a tensor, through a file of its own."""
    save_file({name: tensor}, folder / "extra.safetensors")
    with edited_json(folder / INDEX_FILE) as index:
        index["weight_map"][name] = "extra.safetensors"
