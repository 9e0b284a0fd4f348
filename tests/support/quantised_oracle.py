"""transformers, with the quantisers of `--kv-cache fp8` and `--activations 8bit` applied."""

import re

import torch
from torch.overrides import TorchFunctionMode

from tests.support.oracle import Oracle, read_tensors
from tests.support.quantisers import as_mxfp8, as_nvfp4_pair


def _stored_quantiser(tensors, name):
    """The quantiser for the input of transformers' parameter `name`, from its format on disk."""
    name = re.sub(r"experts\.(gate|down)(_up)?_proj$", r"experts.0.\1_proj.weight", name)
    weight = tensors.get(f"model.language_model.{name}", tensors.get(name))
    if weight is None or "kv_b_proj" in name:
        return None
    return {torch.uint8: as_nvfp4_pair, torch.float8_e4m3fn: as_mxfp8}.get(weight.dtype)


class _QuantisedInputs(TorchFunctionMode):
    """An expert's weight is a view, so weights are known by their memory."""

    def __init__(self, quantisers):
        super().__init__()
        self.quantisers = quantisers

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear:
            x, weight, *rest = args
            for quantiser in self.quantisers.get(weight.untyped_storage().data_ptr(), []):
                x = quantiser(x)
            args = (x, weight, *rest)
        return function(*args, **(kwargs or {}))


class QuantisedOracle(Oracle):
    def __init__(self, folder, dtype=torch.float32, device="cpu", *, kv_cache, activations):
        super().__init__(folder, dtype, device)
        self.quantisers = {}
        if kv_cache == "fp8":
            for name, module in self.model.named_modules():
                if name.endswith("kv_a_layernorm"):
                    module.register_forward_hook(lambda _, __, latents: as_mxfp8(latents))
        if activations == "8bit":
            self._quantise_inputs(read_tensors(folder, "cpu"))

    def _quantise_inputs(self, tensors):
        for name, weight in self.model.named_parameters():
            if not (own := _stored_quantiser(tensors, name)):
                continue
            chain = [own]
            # The shared expert starts from the routed experts' two terms, where they have those.
            if shared := re.fullmatch(r"(.*)shared_experts\.(gate|up)_proj\.weight", name):
                routed = _stored_quantiser(tensors, f"{shared[1]}experts.gate_up_proj")
                chain = [routed, own] if (routed, own) == (as_nvfp4_pair, as_mxfp8) else chain
            self.quantisers[weight.untyped_storage().data_ptr()] = chain
        if head := _stored_quantiser(tensors, "lm_head.weight"):
            self.model.norm.register_forward_hook(lambda _, __, states: head(states))

    def token_logprobs(self, token_ids):
        with _QuantisedInputs(self.quantisers):
            return super().token_logprobs(token_ids)
