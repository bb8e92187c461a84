"""Where a judge's reply comes from: an OpenAI-compatible endpoint, or a local model."""

import os
from collections.abc import Sequence
from functools import cache, lru_cache
from threading import Lock
from typing import Any

from dllm_bench.errors import GradingError, first_line
from dllm_bench.full_disk import refuse_full_disk
from dllm_bench.graders.judge_endpoint import Endpoint, Messages, Reply
from dllm_bench.graders.judge_settings import JudgeSettings

CONNECTING = Lock()  # threads share a judge's pace only if they all get the same Endpoint


class LocalModel:
    """Fills in the reply's JSON itself, and lets the model choose only each score's digit."""

    def __init__(self, settings: JudgeSettings) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        from dllm_bench.models.devices.hardware import choose_device, choose_dtype

        self.model = str(settings.model)
        self._device = choose_device(settings.device)
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                self.model, trust_remote_code=False
            )
            network: Any = AutoModelForCausalLM.from_pretrained(
                self.model, dtype=choose_dtype("auto", self._device), trust_remote_code=False
            )
            self._network = network.to(self._device).eval().requires_grad_(False)
        except (OSError, ValueError, RuntimeError) as error:
            refuse_full_disk(error, f"the judge {self.model}")
            raise GradingError(f"Cannot load the judge {self.model}: {first_line(error)}") from None

    def reply(self, messages: Messages, criteria: Sequence[str]) -> Reply:
        import torch

        chat = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        digits = self._tokenizer.convert_tokens_to_ids(list("12345"))
        verdict = "{"
        for criterion in criteria:
            verdict += f'"{criterion}":'
            ids = self._tokenizer.encode(f"{chat}{verdict} ", add_special_tokens=False)
            if len(ids) > getattr(self._network.config, "max_position_embeddings", len(ids)):
                raise GradingError(f"A story of {len(ids)} tokens exceeds the judge's context.")
            tokens = torch.tensor([ids], device=self._device)
            logits = self._network(tokens, logits_to_keep=1).logits[0, -1, digits]
            if not logits.isfinite().all():
                raise GradingError("The judge gave NaN or infinite logits.")
            verdict += f" {1 + int(logits.argmax())}, "
        return Reply(verdict.removesuffix(", ") + "}", self.model)


def check_local_model(name: str) -> None:
    """Load all but the weights, which would take GPU memory from the model that decodes."""
    from transformers import AutoConfig, AutoTokenizer

    try:
        AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokenizer.get_chat_template()
    except (OSError, ValueError) as error:
        refuse_full_disk(error, f"the judge {name}")
        raise GradingError(
            f"Cannot load the judge {name} ({first_line(error)}). "
            "Name a chat model or its folder with judge.model=."
        ) from None


def api_key(settings: JudgeSettings) -> str:
    return os.environ.get(settings.api_key_env or "", "").strip()


shared_endpoint = cache(Endpoint)
loaded_model = lru_cache(maxsize=1)(LocalModel)


def connect(settings: JudgeSettings) -> Endpoint | LocalModel:
    with CONNECTING:
        if settings.backend == "openai":
            return shared_endpoint(settings, api_key(settings))
        return loaded_model(settings)
