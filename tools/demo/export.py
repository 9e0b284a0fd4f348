"""Writes the trained model as a checkpoint."""

from pathlib import Path

from tokenizers import Tokenizer

from tools.checkpoint.config import generation_config, model_config, nvfp4_quantization
from tools.checkpoint.files import write_json, write_tensors
from tools.checkpoint.inventory import inventory
from tools.checkpoint.tokenizer import stop_ids
from tools.demo.weights import SHAPE, Weights, is_nvfp4

# A model this small loses the thread at the real model's temperature of 1.
TEMPERATURE = 0.7


def export(folder: Path, weights: Weights, tokenizer: Tokenizer) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder, weights.stored())
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    stops = stop_ids(tokenizer)
    plain = [entry.module for entry in inventory(SHAPE) if entry.linear and not is_nvfp4(entry)]
    write_json(folder / "config.json", model_config(SHAPE, stops, nvfp4_quantization(plain)))
    write_json(folder / "generation_config.json", generation_config(stops, TEMPERATURE))
