"""The one table of model families. It imports no torch, so the config layer reads it too."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    title: str
    kind: str  # that of its models' cards, which decides the decoders that can run on them
    reader: str  # MODULE:NAME in this package; it makes a `Reader` of a checkpoint and a spec
    configs: tuple[str, ...]  # its files in conf/model, whose presets its other checkpoints get
    baseline: str = "vanilla"  # the decoder that the others are compared with
    tiny: str | None = None  # its toy model's config


# By the `model_type` of config.json, in lower case.
FAMILIES = {
    "llada": Family(
        "LLaDA",
        kind="masked",
        reader="readers:LladaOrDreamReader",
        configs=("llada_8b_instruct", "llada_1_5"),
        tiny="tiny_masked",
    ),
    "dream": Family(
        "Dream",
        kind="masked",
        reader="readers:LladaOrDreamReader",
        configs=("dream_7b_instruct", "dream_7b_base"),
    ),
    "llada2_moe": Family(
        "LLaDA-2",
        kind="block_causal",
        reader="llada2:reader",
        configs=("llada2_1_mini", "llada2_0_mini"),
        baseline="token_editing",
        tiny="tiny_llada2",
    ),
    "sdar": Family(
        "SDAR",
        kind="block_causal",
        reader="sdar:reader",
        configs=("sdar_8b", "sdar_4b", "sdar_1_7b"),
    ),
    "fast_dllm_qwen": Family(
        "Fast-dLLM v2",
        kind="block_causal",
        reader="fast_dllm_v2:reader",
        configs=("fast_dllm_v2_7b", "fast_dllm_v2_1_5b"),
    ),
    "diffusion_gemma": Family(
        "DiffusionGemma",
        kind="uniform",
        reader="gemma_reader:GemmaReader",
        configs=("diffusion_gemma",),
        tiny="tiny_gemma",
    ),
    "llama": Family(
        "Llama",
        kind="autoregressive",
        reader="autoregressive:llama",
        configs=("llama_3_1_8b_instruct", "smollm2_135m"),
        baseline="autoregressive",
    ),
    "qwen2": Family(
        "Qwen2",
        kind="autoregressive",
        reader="autoregressive:qwen2",
        configs=("qwen2_5_7b_instruct", "qwen2_5_1_5b_instruct"),
        baseline="autoregressive",
    ),
    "qwen3": Family(
        "Qwen3",
        kind="autoregressive",
        reader="autoregressive:qwen3",
        configs=("qwen3_8b", "qwen3_4b", "qwen3_1_7b"),
        baseline="autoregressive",
    ),
}
TINY_MODELS = {family.kind: family.tiny for family in FAMILIES.values() if family.tiny}
# A checkpoint of any other type is a Hugging Face masked LM, or is refused when it is loaded.
MASKED_LM = Family("a Hugging Face masked LM", "masked", "readers:MaskedLMReader", ("masked_lm",))


def family_of(config: dict[str, Any]) -> Family:
    """`config` is the content of a checkpoint's config.json."""
    return FAMILIES.get(str(config.get("model_type")).lower(), MASKED_LM)
