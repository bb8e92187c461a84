"""transformers' DiffusionGemma, with one forward pass for several live blocks of several items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.flops import GemmaFlops
from dllm_bench.models.networks.attention import without_cudnn
from dllm_bench.models.networks.gemma_sampler import in_chunks, sample_chunks, soft_capped
from dllm_bench.models.segment import LiveInput

SLIDING = "sliding_attention"


def visibility(
    committed: Tensor, cached: int, blocks: int, size: int, window: int | None, dense: bool
) -> Tensor:
    """Which keys each live position sees: (items, live, cached + live).

    The cached keys are aligned at their right end; `committed` is each item's true length.
    A block sees itself, and what it would see if every block before it were committed.
    """
    live = torch.arange(blocks * size, device=committed.device)
    keys = torch.cat([torch.arange(-cached, 0, device=committed.device), live])
    start = torch.zeros_like(live) if dense else live // size * size
    visible = keys < start[:, None] + (len(live) if dense else size)
    if window:
        visible &= keys > start[:, None] - window
    return visible & (keys >= -committed[:, None, None])


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Eager attention would add a boolean mask as 0 and 1, with no error."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def run_decoder(
    module: Any,
    tokens: Tensor,
    signal: Tensor,
    positions: Tensor,
    cache: Any,
    masks: dict[str, Any],
) -> Tensor:
    """The stock decoder's hidden states.

    transformers takes the self-conditioning signal as logits, for all positions or for none. We
    pass their soft embedding instead, which is 93 times smaller and can be zero for one block.
    """
    decoder = module.model.decoder
    with decoder.self_conditioning.register_forward_pre_hook(lambda _, given: (given[0], signal)):
        return decoder(
            decoder_input_ids=tokens,
            cache=cache,
            decoder_attention_mask=masks,
            decoder_position_ids=positions,
        ).last_hidden_state


class GemmaNetwork:
    def __init__(self, module: Any) -> None:
        self.module = module
        self._config = module.config.text_config
        self.flops = GemmaFlops(self._config)
        self._embedding = module.model.decoder.embed_tokens

    @property
    def width(self) -> int:
        return self._config.hidden_size

    def token_embeddings(self) -> Tensor:
        return self._embedding.weight

    def encode(self, tokens: Sequence[np.ndarray], caches: Sequence[Any]) -> list[Any]:
        """For each item, append a committed block to its cache, or prefill a new one for None."""
        # Without the config, a cache has no window.
        filled = [DynamicCache(config=self._config) if cache is None else cache for cache in caches]
        for ids, cache in zip(tokens, filled, strict=True):
            on_device = to_device(ids, self._embedding.weight.device)
            with without_cudnn(on_device.device):
                self.module.model.encoder.language_model(input_ids=on_device[None], cache=cache)
        return filled

    def denoise(self, inputs: Sequence[LiveInput], block_size: int, dense: bool) -> Tensor:
        """Hidden states, (items, positions, width), for inputs of one width."""
        tokens = torch.stack([item.tokens for item in inputs])
        signal = torch.stack([item.signal for item in inputs])
        lengths = [item.cache.get_seq_length() for item in inputs]
        committed = to_device(np.array(lengths), tokens.device)
        positions = committed[:, None] + torch.arange(tokens.shape[1], device=tokens.device)
        cache = batch_caches([item.cache for item in inputs])
        blocks = tokens.shape[1] // block_size
        masks: dict[str, Tensor | None] = dict.fromkeys(self._config.layer_types)
        if (blocks > 1 and not dense) or len(set(lengths)) > 1:
            for kind in masks:
                cached = cache.layers[self._config.layer_types.index(kind)].keys.shape[2]
                window = self._config.sliding_window if kind == SLIDING else None
                visible = visibility(committed, cached, blocks, block_size, window, dense)
                masks[kind] = additive(visible, signal.dtype)
        with without_cudnn(tokens.device):
            return run_decoder(self.module, tokens, signal, positions, cache, masks)

    def logits(self, hidden: Tensor) -> Tensor:
        """Soft-capped logits in at least fp32. Callers ask for a block at a time to save memory."""
        return soft_capped(self.module.lm_head(hidden), self.module.final_logit_softcapping)

    def sample(self, hidden: Tensor, temperature: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Sample, top token and entropy as a (3, rows) tensor, and the rows' signal."""
        cap = self.module.final_logit_softcapping
        logits = in_chunks(self.module.lm_head(hidden))
        numbers, probabilities = self._sample_chunks(logits, cap, temperature, uniform)
        return numbers, self.soft_embedding(probabilities.flatten(1))

    def _sample_chunks(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        return sample_chunks(*arguments)

    def soft_embedding(self, probabilities: Tensor) -> Tensor:
        table = self._embedding.weight
        return probabilities.to(table) @ table * self._embedding.embed_scale.to(table)


def batch_caches(caches: Sequence[Any]) -> Any:
    """One batched cache, each item's keys padded on the left."""
    if len(caches) == 1:
        return caches[0]
    batch = DynamicCache()
    for index, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
        longest = max(layer.keys.shape[2] for layer in layers)
        keys, values = (
            torch.cat([functional.pad(kv, (0, 0, longest - kv.shape[2], 0)) for kv in part])
            for part in ([layer.keys for layer in layers], [layer.values for layer in layers])
        )
        batch.update(keys, values, index)
    return batch
