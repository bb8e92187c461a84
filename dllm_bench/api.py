"""The functions of the public interface. Those that need torch import it when called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dllm_bench.config.building import build
from dllm_bench.config.checkpoints import configs_for
from dllm_bench.config.compose import group_config, root_values
from dllm_bench.config.groups import is_checkpoint
from dllm_bench.config.pairs import check_kind
from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.values import flatten, interpolate, literal, section
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.results import Generation
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import ConfigError
from dllm_bench.models.spec import ModelSpec
from dllm_bench.tasks.base import Task

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from dllm_bench.models.model import Model


def file_values(group: str, name: str) -> dict[str, Any]:
    return section(interpolate(flatten({group: group_config(group, name)}), root_values()), group)


def checkpoint_values(source: str, revision: str | None) -> dict[str, Any]:
    """The `model.*` values of the config that a folder or a hub id follows."""
    configs = [file_values("model", name) for name in configs_for(source, revision)]
    values = configs[0] | {"source": source}
    if len({config.get("chat_template", True) for config in configs}) > 1:
        values["chat_template"] = None  # the user is asked when a prompt comes as text
    return values


def load_model(
    name: str | os.PathLike[str],
    device: "str | torch.device | None" = "auto",
    dtype: "str | torch.dtype | None" = "auto",
    **options: Any,
) -> "Model":
    """Load a name in conf/model, a folder or a hub id. `options` are the `model.*` keys."""
    from dllm_bench.models.loading import ModelLoader

    if isinstance(name, str) and not is_checkpoint(name):
        config = file_values("model", name)
    else:
        config = checkpoint_values(os.fspath(name), options.get("revision"))
    options["device"] = str(device or "auto")
    options["dtype"] = str(dtype or "auto").removeprefix("torch.")
    return ModelLoader(build("model", config, ModelSpec, options)).load()


def load_decoder(name: str, /, **options: Any) -> BaseDecoder:
    """Build a decoder of conf/decoder. `options` are the `decoder.*` keys."""
    return build("decoder", file_values("decoder", name), BaseDecoder, options)


def load_task(name: str, /, protocol: str = "eb_decode", **options: Any) -> Task:
    """Build a task of conf/task as `protocol` sets it up. `options` are the `task.*` keys.

    `judge` is a name in conf/judge, or a dictionary of the `judge.*` keys with that as `name`.
    """
    judge = options.pop("judge", {})
    values = {f"task.{key}": value for key, value in options.items()}
    if isinstance(judge, str):
        judge = {"name": judge}
    for key, value in judge.items():
        values["judge" if key == "name" else f"judge.{key}"] = value
    as_text = {key: literal(value) for key, value in values.items()}
    point = SweepPoint({"task": name, "protocol": protocol} | as_text)
    check_keys([point])
    return point.task()


def load_results(folder: str | os.PathLike[str], items: bool = False) -> "pd.DataFrame":
    """The stored runs in `folder` and below it: a row for each run, or with `items` for each item.

    It writes nothing, and does not import torch.
    """
    from dllm_bench.report.frames import results_frame

    return results_frame(Path(folder).expanduser(), items)


def generate(
    model: "Model",
    decoder: BaseDecoder,
    prompts: Sequence[str | Sequence[int]],
    gen_length: int = 256,
    stop_at_eos: bool = False,
    seed: int = 0,
    batch_size: int = 1,
    trace: bool = False,
) -> list[Generation]:
    """Decode each prompt: text goes through the chat template, token ids go as they are.

    A prompt's random stream depends on `seed` and on the prompt, not on its neighbours.
    Repeats of a prompt get streams of their own.
    """
    from dllm_bench.engine.loop import Engine, named_prompts
    from dllm_bench.models.model import as_token_ids

    if isinstance(prompts, str):
        raise ConfigError("`prompts` is a list of prompts: write [prompt].")
    settings = EngineSettings.checked(
        {
            "gen_length": gen_length,
            "stop_at_eos": stop_at_eos,
            "seed": seed,
            "batch_size": batch_size,
        }
    )
    encoded = [
        model.encode(prompt) if isinstance(prompt, str) else as_token_ids(prompt, f"Prompt {index}")
        for index, prompt in enumerate(prompts)
    ]
    check_kind(decoder, model.card.kind)
    return Engine(model, decoder, settings, trace).run_all(
        named_prompts(model.card, encoded, settings)
    )
