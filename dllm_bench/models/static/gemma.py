"""DiffusionGemma's static pass, on the modules of transformers' own layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.diffusion_gemma.modeling_diffusion_gemma import apply_rotary_pos_emb

from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.networks.gemma_network import SLIDING, GemmaNetwork
from dllm_bench.models.networks.gemma_sampler import sample_chunks
from dllm_bench.models.segment import LiveInput
from dllm_bench.models.static.attention import Attention
from dllm_bench.models.static.cache import Cache, Slot
from dllm_bench.models.static.graphs import experts_can_be_captured
from dllm_bench.models.static.layout import Indices, Shape, Span, padded
from dllm_bench.models.static.probes import gemma_outputs
from dllm_bench.models.static.runner import Runner
from dllm_bench.models.static.self_check import check_static


@dataclass(eq=False)
class Context:
    """An item's committed tokens. Live blocks write their keys just after them, in place."""

    slot: Slot
    length: int = 0
    dropped: int = 0  # the sliding layers' first column holds this position


def project(layer: Any, hidden: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    attention = layer.self_attn
    normed = layer.input_layernorm(hidden)
    queries, keys = (
        part(normed).unflatten(1, (-1, attention.head_dim))
        for part in (attention.q_proj, attention.k_proj)
    )
    values = keys if attention.v_proj is None else attention.v_proj(normed).view_as(keys)
    queries = apply_rotary_pos_emb(attention.q_norm(queries), cos, sin)
    return queries, apply_rotary_pos_emb(attention.k_norm(keys), cos, sin), attention.v_norm(values)


def before_experts(layer: Any, hidden: Tensor, mixed: Tensor) -> tuple[Tensor, ...]:
    hidden = hidden + layer.post_attention_layernorm(layer.self_attn.o_proj(mixed))
    dense = layer.post_feedforward_layernorm_1(layer.mlp(layer.pre_feedforward_layernorm(hidden)))
    _, weights, chosen = layer.router(hidden)
    return hidden, dense, layer.pre_feedforward_layernorm_2(hidden), chosen, weights


def after_experts(layer: Any, hidden: Tensor, dense: Tensor, routed: Tensor) -> Tensor:
    update = layer.post_feedforward_layernorm(dense + layer.post_feedforward_layernorm_2(routed))
    return (hidden + update) * layer.layer_scalar.to(hidden.dtype)


def padded_rows(tensor: Tensor, rows: int) -> Tensor:
    later_axes = (0, 0) * (tensor.ndim - 1)
    return functional.pad(tensor, (*later_axes, 0, rows - len(tensor)))


class StaticGemma(GemmaNetwork):
    """Once its runner has given up, it is the plain network."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        layers = module.model.decoder.layers
        table = self._embedding.weight
        kinds = self._config.layer_types
        self._caches: dict[str, Cache] = {}  # by the kind of layer: sliding or full
        self._groups: dict[str, int] = {}  # how many query heads share a key head
        for kind in dict.fromkeys(kinds):
            attention = layers[kinds.index(kind)].self_attn
            kv_heads = attention.k_proj.out_features // attention.head_dim
            self._caches[kind] = Cache(kinds.count(kind), kv_heads, attention.head_dim, table)
            self._groups[kind] = attention.num_key_value_groups
        can_capture = experts_can_be_captured(layers[0].experts.down_proj)
        self.runner = Runner(table.device, [*self._caches.values()], can_capture)

    @classmethod
    def checked(cls, module: Any) -> Self:
        static = cls(module)
        stacks = (module.model.encoder.language_model, module.model.decoder)
        embeddings = [stack.embed_tokens for stack in stacks]
        check_static(static.runner, static, GemmaNetwork(module), gemma_outputs, embeddings)
        return static

    @torch.inference_mode()
    def encode(self, tokens: Sequence[Indices], caches: Sequence[Any]) -> list[Any]:
        if not self.runner.is_on:
            return super().encode(tokens, caches)
        contexts = [cache or Context(self.runner.slots.take(0)) for cache in caches]
        offsets = [np.arange(len(ids)) for ids in tokens]
        on_host = torch.from_numpy(np.concatenate(tokens))
        with self.runner.falling_back():
            self._run("encoder", contexts, offsets, [offset + 1 for offset in offsets], on_host)
            for context, ids in zip(contexts, tokens, strict=True):
                context.length += len(ids)
            self._slide(contexts)
        return contexts

    @torch.inference_mode()
    def denoise(self, inputs: Sequence[LiveInput], block_size: int, dense: bool) -> Tensor:
        if not self.runner.is_on:
            return super().denoise(inputs, block_size, dense)
        count = len(inputs)
        width = len(inputs[0].tokens)
        seen_together = width if dense else block_size
        starts = np.arange(width) // seen_together * seen_together
        tokens = torch.cat([item.tokens for item in inputs])
        signal = torch.cat([item.signal for item in inputs])
        contexts = [item.cache for item in inputs]
        stops = starts + seen_together
        with self.runner.falling_back():
            hidden = self._run(
                "decoder", contexts, [starts] * count, [stops] * count, tokens, signal
            )
        return hidden[: count * width].unflatten(0, (count, width))

    def _sample_chunks(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        with self.runner.falling_back(), self.runner.compiling():
            return self.runner.fused(sample_chunks)(*arguments)

    def _run(
        self,
        stack: str,
        contexts: list[Context],
        starts: list[Indices],
        stops: list[Indices],
        *given: Tensor,
    ) -> Tensor:
        """A token sees up to its stop, and a sliding window is counted back from its start."""
        runner = self.runner
        with runner.clock.host_work():
            items = list(zip(contexts, starts, stops, strict=True))
            spans = [[self._span(kind, *item) for item in items] for kind in self._caches]
            plan = runner.plan(stack, spans, [context.slot for context in contexts])
            size = plan.shapes[0].tokens
            positions = [context.length + np.arange(len(start)) for context, start, _ in items]
            indices = [padded(positions, size)]
            for cache, layout in zip(self._caches.values(), plan.layouts, strict=True):
                indices += layout.indices(cache.slot_length)
        inputs = [torch.from_numpy(np.concatenate(indices, axis=None))]
        inputs += [padded_rows(tensor, size) for tensor in given]
        like = torch.empty(size, self.width, dtype=self._embedding.weight.dtype, device="meta")
        return runner.run(plan, partial(self._compute, plan.shapes), inputs, like)

    def _span(self, kind: str, context: Context, start: Indices, stop: Indices) -> Span:
        held = context.length
        first: Indices | int = 0
        if kind == SLIDING:
            held -= context.dropped
            first = np.maximum(0, held + start + 1 - self._config.sliding_window)
        columns = held + np.arange(len(start))
        return Span(len(start), held + stop, first, slot=context.slot.index, columns=columns)

    def _slide(self, contexts: list[Context]) -> None:
        """Move the window to the front, once a block, so that these layers' cache stays short."""
        if SLIDING not in self._caches:
            return
        cache = self._caches[SLIDING]
        kept = self._config.sliding_window - 1
        moves = []
        for context in contexts:
            surplus = context.length - context.dropped - kept
            if surplus > 0:
                target = context.slot.index * cache.slot_length + np.arange(kept)
                moves.append(np.stack([target + surplus, target]))
                context.dropped += surplus
        if moves:
            sources, targets = to_device(np.concatenate(moves, axis=1), self.runner.device)
            for layer in cache.layers:
                columns = layer.flatten(0, 1)
                columns.index_copy_(0, targets, columns.index_select(0, sources))

    def _compute(
        self, shapes: Sequence[Shape], indices: Tensor, tokens: Tensor, signal: Tensor | None = None
    ) -> Tensor:
        """The decoder's pass if there is a signal, and otherwise the encoder's."""
        model = self.module.model
        fused = self.runner.fused
        stack = model.encoder.language_model if signal is None else model.decoder
        hidden = stack.embed_tokens(tokens)
        if signal is not None:
            hidden = stack.self_conditioning(hidden, signal)
        sizes = [len(tokens), *(sum(shape.index_sizes) for shape in shapes)]
        positions, *layouts = indices.long().split(sizes)
        attend = {}
        rotary = {}
        caches = {}
        for kind, shape, layout in zip(self._caches, shapes, layouts, strict=True):
            attend[kind] = Attention(shape, layout, None, self._groups[kind], hidden.dtype)
            rotary[kind] = [part[0] for part in stack.rotary_emb(hidden, positions[None], kind)]
            caches[kind] = iter(self._caches[kind].layers)
        for layer, kind in zip(stack.layers, self._config.layer_types, strict=True):
            queries, keys, values = fused(project)(layer, hidden, *rotary[kind])
            mixed = attend[kind](queries, keys, values, next(caches[kind]), layer.self_attn.scaling)
            hidden, dense, *routing = fused(before_experts)(layer, hidden, mixed)
            hidden = fused(after_experts)(layer, hidden, dense, layer.experts(*routing))
        return stack.norm(hidden)
