"""Lets lm-eval's own evaluator drive any of our models with any of our decoders."""

import os
import sys
from functools import cached_property
from typing import Any, NoReturn

from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from dllm_bench.config.spec import RunSpec
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.engine.loop import Engine, named_prompts
from dllm_bench.errors import ConfigError
from dllm_bench.graders.lm_eval import cut_at
from dllm_bench.graders.markup import without_thinking
from dllm_bench.models.loading import ModelLoader
from dllm_bench.progress import Progress
from dllm_bench.runs.plan import check_run

OUR_KEYS = {"model", "decoder", "protocol", "gen_length", "stop_at_eos", "batch_size", "seed"}
# lm-eval's flags that would be ignored here, and what to pass in their place.
REPLACED_FLAGS = {
    "--model": "model=",
    "--model_args": "model.KEY=",
    "--device": "model.device=",
    "--batch_size": "batch_size=",
    "--gen_kwargs": "gen_length= and decoder.KEY=",
}


class DiffusionLM(LM):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self._spec = spec
        self._loader = ModelLoader(spec.model)
        self._codec = self._loader.card.codec
        check_run(spec, self._loader.card)
        spec.decoder.find_routers(self._loader.card, spec.settings.gen_length)

    def generate_until(self, requests: list[Any]) -> list[str]:
        settings = self._spec.settings
        token_ids = [self._encode(request.args[0]) for request in requests]
        prompts = named_prompts(self._loader.card, token_ids, settings)
        engine = Engine(self._loader.load(), self._spec.decoder, settings)
        with Progress("decoding", len(prompts)) as progress:
            results = engine.run_all(prompts, on_finish=progress.advance)
        return [
            cut_at(without_thinking(result.text), request.args[1].get("until"))
            for result, request in zip(results, requests, strict=True)
        ]

    def loglikelihood(self, requests: list[Any]) -> NoReturn:
        raise ConfigError(
            "This task scores likelihoods, in which no decoder takes part. For lettered "
            "options, use `dllm-bench run task=lm_eval task.name=NAME`."
        )

    loglikelihood_rolling = loglikelihood

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> str:
        if not self._codec.uses_chat_template:
            raise ConfigError("This model has no chat template: leave out --apply_chat_template.")
        if add_generation_prompt:
            return self._codec.chat_text(chat_history)
        # LLaDA's template always opens a new turn, so a begun answer is added by hand.
        return self._codec.chat_text(chat_history[:-1]) + chat_history[-1]["content"]

    def chat_template(self, chat_template: bool | str = False) -> str:
        return str(self._codec.tokenizer.chat_template or "") if chat_template else ""

    @property
    def tokenizer_name(self) -> str:
        return self._loader.fingerprint

    def get_model_info(self) -> dict[str, Any]:
        """lm-eval stores this with its results."""
        config = self._spec.to_config()
        return {"dllm_bench": {key: config[key] for key in sorted(OUR_KEYS & config.keys())}}

    @cached_property
    def _chat_opening(self) -> str:
        chats = [[{"role": role, "content": role}] for role in ("system", "user")]
        return os.path.commonprefix([self._codec.chat_text(chat) for chat in chats])  # noqa: RUF071

    def _encode(self, context: str) -> list[int]:
        """lm-eval does not say whether it applied the template, but every chat opens alike."""
        if self._codec.uses_chat_template and context.startswith(self._chat_opening):
            return self._codec.tokenize(context)
        return self._codec.encode_raw(context)


def evaluate(overrides: list[str], flags: list[str]) -> None:
    """Run lm-eval's command line with `flags`, on the model and decoder that `overrides` name."""
    from lm_eval.__main__ import cli_evaluate

    for text in overrides:
        key = text.lstrip("+").partition("=")[0]
        if key.partition(".")[0] not in OUR_KEYS:
            raise ConfigError(
                f"{key} cannot be set here. Use lm-eval's own flags, such as --tasks and --limit."
            )
    for text in flags:
        flag = text.partition("=")[0]
        if flag in REPLACED_FLAGS:
            raise ConfigError(f"In place of {flag}, pass {REPLACED_FLAGS[flag]} before the flags.")
    [spec] = resolve_runs([*overrides, "task=lm_eval", "task.name=any"])
    Configured.current = DiffusionLM(spec)
    our_arguments = sys.argv
    sys.argv = ["lm-eval", "run", "--model", "dllm_bench", *flags]
    try:
        cli_evaluate()
    finally:
        sys.argv = our_arguments


@register_model("dllm_bench")
class Configured(DiffusionLM):
    """lm-eval builds a model from its name; ours is already built, and checked, by then."""

    current: DiffusionLM

    @classmethod
    def create_from_arg_obj(cls, *_: Any) -> DiffusionLM:
        return cls.current

    create_from_arg_string = create_from_arg_obj
