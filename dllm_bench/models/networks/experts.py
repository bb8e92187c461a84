"""A layer whose feed-forward part is transformers' stock GLM-4 mixture of experts."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.glm4_moe.modeling_glm4_moe import Glm4MoeConfig, Glm4MoeMoE

from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.layer import Compiler, Layer
from dllm_bench.models.static.graphs import experts_can_be_captured

ROW_ALIGNMENT = 16  # bytes; torch's grouped product refuses other rows, and float64


def stock_config(shape: Architecture) -> Glm4MoeConfig:
    experts = shape.experts
    assert experts
    config = Glm4MoeConfig.from_dict(
        {
            "hidden_size": shape.width,
            "moe_intermediate_size": experts.width,
            "n_routed_experts": experts.count,
            "n_shared_experts": experts.shared,
            "num_experts_per_tok": experts.per_token,
            "n_group": experts.groups,
            "topk_group": experts.groups_per_token,
            "routed_scaling_factor": experts.scale,
            "norm_topk_prob": True,
            "hidden_act": "silu",
        }
    )
    config._experts_implementation = "eager"
    return config


class ExpertLayer(Layer):
    def add_feed_forward(self) -> None:
        self.mixture: Any = Glm4MoeMoE(stock_config(self.shape))

    def set_precision(self, dtype: torch.dtype) -> None:
        router = self.mixture.gate
        config = self.mixture.config
        bias = router.e_score_correction_bias
        self.to(dtype)
        router.e_score_correction_bias = bias  # rounding it would choose other experts
        widths = config.hidden_size, config.moe_intermediate_size
        is_aligned = not any(width * dtype.itemsize % ROW_ALIGNMENT for width in widths)
        can_group = is_aligned and dtype != torch.float64
        config._experts_implementation = "grouped_mm" if can_group else "eager"

    @property
    def can_be_captured(self) -> bool:
        is_grouped = self.mixture.config._experts_implementation == "grouped_mm"
        return is_grouped and experts_can_be_captured(self.mixture.experts.down_proj)

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = hidden + self.attention_out(mixed)
        return hidden + self.mixture(self.ffn_norm(hidden))

    def fused_feed_forward(self, fused: Compiler, hidden: Tensor, mixed: Tensor) -> Tensor:
        """The routed experts stay outside the compiled part, which would replace their kernel."""
        hidden, shared, *routing = fused(ExpertLayer.before_experts)(self, hidden, mixed)
        return hidden + (self.mixture.experts(*routing) + shared)

    def before_experts(self, hidden: Tensor, mixed: Tensor) -> tuple[Tensor, ...]:
        hidden = hidden + self.attention_out(mixed)
        normed = self.ffn_norm(hidden)
        _, weights, chosen = self.mixture.gate(normed)
        return hidden, self.mixture.shared_experts(normed), normed, chosen, weights

    def mixture_tensors(self) -> dict[str, Tensor]:
        """Views of the stacked weights, by the names of a checkpoint that keeps experts apart."""
        router = self.mixture.gate
        experts = self.mixture.experts
        views = {
            "gate.weight": router.weight.data,
            "gate.expert_bias": router.e_score_correction_bias,
        }
        for name, weight in self.mixture.shared_experts.named_parameters("shared_experts"):
            views[name] = weight.data
        gates, ups = experts.gate_up_proj.data.chunk(2, dim=1)
        for part, stack in {"gate": gates, "up": ups, "down": experts.down_proj.data}.items():
            for index, view in enumerate(stack):
                views[f"experts.{index}.{part}_proj.weight"] = view
        return views
