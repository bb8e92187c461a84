"""The `model.*` config keys."""

from typing import Literal

from pydantic import Field

from dllm_bench.options import Options


class ModelSpec(Options):
    source: str = Field(min_length=1)  # a folder, a hub id, or builtin:NAME
    revision: str | None = Field(default=None, min_length=1)  # None: see pins.py
    kind: Literal["masked", "block_causal", "uniform", "autoregressive"] | None = None  # None: any
    device: str = "auto"  # DiffusionGemma may be split, as cuda:0+cuda:1
    dtype: Literal["auto", "float32", "bfloat16", "float16", "float64"] = "auto"
    kernels: Literal["auto", "plain", "static"] = "auto"  # static on a GPU; oneDNN on a CPU
    tokenizer: str | None = Field(default=None, min_length=1)  # None: the checkpoint's own
    # True uses the tokenizer's template, and a string is the path of a template file. None leaves
    # it undecided, so that prompts can be given only as token ids.
    chat_template: bool | str | None = Field(default=True, union_mode="left_to_right")
    thinking: bool = False
    block_length: int | None = Field(default=None, ge=1)  # if block-causal; None: the checkpoint's
    allow_unknown_keys: bool = False  # in config.json
