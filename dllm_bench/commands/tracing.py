"""Decodes one prompt with a trace, for `show`. Nothing is stored."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dllm_bench.config.building import build
from dllm_bench.config.pairs import check_kind
from dllm_bench.config.spec import RunSpec
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.engine.loop import Engine, named_prompts
from dllm_bench.engine.pairing import check_pair
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import BenchError, DecodeError
from dllm_bench.models.devices.hardware import devices_name
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import Model
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.decoding import trace_record
from dllm_bench.runs.stored_runs import stored_decoder
from dllm_bench.store.folder import ITEMS, RunFolder


class Traced(NamedTuple):
    arrays: dict[str, np.ndarray]  # as in a trace file
    device: str


def checked_prompt(
    loader: ModelLoader, decoder: BaseDecoder, settings: EngineSettings, text: str, id: str | None
) -> Prompt:
    """With an item's `id`, the prompt gets the random stream that it has in a run."""
    card = loader.card
    check_kind(decoder, card.kind)
    check_pair(card, decoder, settings)
    decoder.find_routers(card, settings.gen_length)
    [prompt] = named_prompts(card, [card.codec.encode(text)], settings)
    return Prompt(id or prompt.id, prompt.token_ids)


def trace(model: Model, decoder: BaseDecoder, settings: EngineSettings, prompt: Prompt) -> Traced:
    [generation] = Engine(model, decoder, settings, True).run_all([prompt])
    return Traced(trace_record(prompt, generation, model).arrays, devices_name(model.devices))


def trace_specs(specs: list[RunSpec], text: str, id: str | None) -> Iterator[Traced]:
    """The specs of one model must be together. All are checked before any weights are read."""
    loaders = {model: ModelLoader(model) for model in dict.fromkeys(spec.model for spec in specs)}
    prompts = [checked_prompt(loaders[s.model], s.decoder, s.settings, text, id) for s in specs]
    for model_spec, loader in loaders.items():
        model = loader.load()
        for spec, prompt in zip(specs, prompts, strict=True):
            if spec.model == model_spec:
                yield trace(model, spec.decoder, spec.settings, prompt)
        del model  # before the next one is loaded


def trace_stored(run: RunFolder, id: str) -> Traced:
    """Decodes a stored item again, as the run's own config says."""
    config = run.manifest["config"]
    try:
        # The run's own GPU may not exist on this machine.
        device = "cpu" if config["model"]["device"] == "cpu" else "auto"
        loader = ModelLoader(build("model", config["model"], ModelSpec, {"device": device}))
        decoder = stored_decoder(run)
        settings = EngineSettings.checked({key: config[key] for key in EngineSettings.model_fields})
        prompt = checked_prompt(loader, decoder, settings, run.read(ITEMS)[id]["prompt"], id)
        return trace(loader.load(), decoder, settings, prompt)
    except DecodeError:
        raise  # it names the line at fault, which the advice below would not cure
    except BenchError as error:
        raise BenchError(
            f"{run.path.name} has no trace of this item, and it cannot be decoded again: {error} "
            "A decoder of your own needs its --config-dir."
        ) from error
