"""Writes a stand-in for a published pack: its names, types and shapes, in sparse files.

Usage: python -m tools.checkpoint.stand_in DIR --pack fp4local
"""

import argparse
import json
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from tools.checkpoint import config
from tools.checkpoint.encodings import Stored
from tools.checkpoint.files import INDEX_FILE, write_json
from tools.checkpoint.packs import PACKS, Pack
from tools.checkpoint.shape import REAL, Shape

DEMO = Path(__file__).resolve().parents[2] / "deploy/demo"

Content = Callable[[Stored], Iterable[bytes]]


def _deal(pack: Pack, tensors: list[Stored]) -> dict[str, list[Stored]]:
    """The tensors of each file. The shards take runs of about equal size."""
    apart = {**pack.listed_files, **pack.unlisted_files}
    patterns = [(name, re.compile(pattern)) for name, pattern in apart.items()]
    shard_bytes = sum(tensor.bytes for tensor in tensors) // pack.shards + 1
    files: dict[str, list[Stored]] = {}
    dealt_bytes = 0
    for tensor in tensors:
        shard = f"model-{dealt_bytes // shard_bytes + 1:05}-of-{pack.shards:05}.safetensors"
        name = next((name for name, pattern in patterns if pattern.search(tensor.name)), shard)
        files.setdefault(name, []).append(tensor)
        dealt_bytes += tensor.bytes
    return files


def _write_file(path: Path, tensors: list[Stored], content: Content | None) -> None:
    header, end = {}, 0
    for tensor in tensors:
        offsets = (end, end := end + tensor.bytes)
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.dims, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
        if content:
            file.writelines(piece for tensor in tensors for piece in content(tensor))


def stand_in_tensors(pack: Pack, shape: Shape = REAL) -> list[Stored]:
    entries = pack.entries(shape)
    return [tensor for entry in entries for tensor in pack.tensors(entry, shape)]


def write_stand_in(
    folder: Path,
    pack: Pack,
    shape: Shape = REAL,
    *,
    tensors: list[Stored] | None = None,
    content: Content | None = None,
) -> Path:
    """Fills `folder` and returns it. The tokenizer is the demo's, and without `content` the
    tensors are holes. `tensors` takes the place of the pack's own list."""
    weight_map: dict[str, str] = {}
    for name, own in _deal(pack, tensors or stand_in_tensors(pack, shape)).items():
        _write_file(folder / name, own, content)
        if name not in pack.unlisted_files:
            weight_map |= {tensor.name: name for tensor in own}
    (folder / INDEX_FILE).write_text(json.dumps({"weight_map": weight_map}))
    for name in ("tokenizer.json", "generation_config.json"):
        shutil.copyfile(DEMO / name, folder / name)
    stops = json.loads((DEMO / "generation_config.json").read_text())["eos_token_id"]
    quantization = pack.quantization_config(shape)
    write_json(folder / "config.json", config.model_config(shape, stops, quantization))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pack", choices=PACKS, required=True)
    arguments = parser.parse_args()
    write_stand_in(arguments.folder, PACKS[arguments.pack])


if __name__ == "__main__":
    main()
