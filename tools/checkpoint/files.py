"""Writes a checkpoint's files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"


def write_json(path: Path, content: Mapping[str, object]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def _write_file(path: Path, tensors: Mapping[str, "Tensor"]) -> None:
    from safetensors.torch import save_file  # slow to import, and a stand-in does without

    on_host = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    save_file(on_host, path, metadata={"format": "pt"})
    path.chmod(0o644)  # safetensors leaves the file to its owner alone


def write_tensors(folder: Path, tensors: Mapping[str, "Tensor"], shards: int = 1) -> None:
    """Writes one file, or `shards` files and their index.

    Tensors are dealt out in turn, so a linear's parts lie in different files, as some do in the
    published packs.
    """
    if shards == 1:
        _write_file(folder / SINGLE_FILE, tensors)
        return
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        file_name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(tensors)[shard::shards]
        _write_file(folder / file_name, {name: tensors[name] for name in names})
        weight_map |= dict.fromkeys(names, file_name)
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    write_json(folder / INDEX_FILE, {"metadata": metadata, "weight_map": weight_map})
