"""`dllm-bench check`: what any decoder must do before its numbers mean something."""

import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any

import torch

from dllm_bench.blame import located, places_of
from dllm_bench.config.compose import compose
from dllm_bench.config.overrides import parse_override, to_hydra
from dllm_bench.config.pairs import decoder_class
from dllm_bench.config.spec import RunSpec
from dllm_bench.config.sweep import is_swept, resolve_runs
from dllm_bench.engine.loop import Engine, named_prompts
from dllm_bench.errors import DecodeError, with_traceback
from dllm_bench.models.card import AutoregressiveCard
from dllm_bench.models.families.table import TINY_MODELS
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import BlockCausalModel, MaskedModel, Model
from dllm_bench.models.segment import Network, Segment
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.plan import Planner, RunPlan, plan_runs

# No toy model is autoregressive, so the masked one's weights run under a causal mask.
CAUSAL_TOY = "builtin:tiny_masked"
TOYS = {kind: [f"model={name}"] for kind, name in TINY_MODELS.items()} | {
    "autoregressive": [f"model={TINY_MODELS['masked']}", "model.kind=autoregressive"]
}
PROMPTS = 4
MIN_BATCH = 3
SECONDS = 120  # for one check; only a decoder that waits for ever needs a clock to stop it
Answers = list[tuple[list[int], int]]  # the tokens and the passes for each prompt
Findings = dict[str, DecodeError | None]  # by the name of each check


@dataclass(frozen=True)
class FlatNetwork:
    """A model with no opinion: every token is as likely as any other."""

    real: Network

    def __call__(self, segments: Sequence[Segment]) -> torch.Tensor:
        return torch.zeros_like(self.real(segments))

    def head(self, hidden: torch.Tensor) -> torch.Tensor:
        """A pass that keeps its hidden states gets its logits from here."""
        real: Any = self.real
        return torch.zeros_like(real.head(hidden))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class CausalToyLoader(ModelLoader):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec.model_copy(update={"kind": None}))
        card = self.card
        self.card = AutoregressiveCard(
            card.checkpoint, card.codec, card.vocabulary, card.end_ids, card.context_length
        )

    def load(self) -> Model:
        assert isinstance(self.card, AutoregressiveCard)
        masked: Any = super().load()
        return BlockCausalModel(self.card, masked.devices, masked.dtype, masked.network)


def loader_for(spec: ModelSpec) -> ModelLoader:
    is_causal_toy = (spec.source, spec.kind) == (CAUSAL_TOY, "autoregressive")
    return CausalToyLoader(spec) if is_causal_toy else ModelLoader(spec)


class OutOfTime(BaseException):
    """Not an Exception, which the engine would take for one item's fault, and go on."""


@contextmanager
def time_limit() -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, SECONDS)
    try:
        yield
    except OutOfTime as error:
        message = located(f"It was still running after {SECONDS} s", places_of(error))
        raise DecodeError(f"{message}.") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def require_same(first: Answers, second: Answers) -> None:
    differing = sum(one != other for one, other in zip(first, second, strict=True))
    if differing:
        raise DecodeError(f"{differing} of {len(first)} answers differ in tokens or passes.")


class Checks:
    """The checks of one decoder. Each raises a DecodeError if it fails."""

    def __init__(self, plan: RunPlan, model: Model) -> None:
        self._model = model
        self._decoder = plan.spec.decoder
        self._settings = plan.spec.settings.model_copy(update={"stop_at_eos": False})
        # Every other prompt loses a token, so that their lengths differ.
        token_ids = [
            prompt.token_ids[: len(prompt.token_ids) - index % 2]
            for index, prompt in enumerate(plan.prompts)
        ]
        self._prompts = named_prompts(model.card, token_ids, self._settings)

    def by_name(self) -> dict[str, Callable[[], None]]:
        """In the order in which they must run."""
        checks = {"ends, and leaves no mask": self._ends}
        if isinstance(self._model, MaskedModel):
            checks["does so on flat logits too"] = self._ends_on_flat_logits
        checks["is deterministic"] = self._is_deterministic
        checks["does not depend on the batch"] = self._ignores_the_batch
        checks["repeats its first answers at the end"] = self._repeats_its_first_answers
        return checks

    def _ends(self) -> None:
        self._alone = self._engine(self._model)  # it is kept, as a run keeps its engine
        self._first_answers = self._decode(self._alone)

    def _ends_on_flat_logits(self) -> None:
        assert isinstance(self._model, MaskedModel)
        flat = replace(self._model, network=FlatNetwork(self._model.network))
        self._decode(self._engine(flat))

    def _is_deterministic(self) -> None:
        require_same(self._decode(self._alone), self._decode(self._alone))

    def _ignores_the_batch(self) -> None:
        batched = self._engine(self._model, max(MIN_BATCH, self._settings.batch_size))
        require_same(self._decode(self._alone), self._decode(batched, step=-1))
        if batched.fallbacks:
            raise DecodeError(f"The batch could not be tested. {batched.fallbacks[0]}")

    def _repeats_its_first_answers(self) -> None:
        require_same(self._first_answers, self._decode(self._alone))

    def _engine(self, model: Model, batch_size: int = 1) -> Engine:
        settings = self._settings.model_copy(update={"batch_size": batch_size})
        return Engine(model, self._decoder, settings)

    def _decode(self, engine: Engine, step: int = 1) -> Answers:
        results = engine.run_all(self._prompts[::step])
        return [(result.token_ids, result.passes) for result in results[::step]]


def run_checks(plan: RunPlan, model: Model) -> Findings:
    findings: Findings = {}
    for name, run_check in Checks(plan, model).by_name().items():
        try:
            with time_limit():
                run_check()
            findings[name] = None
        except DecodeError as error:
            findings[name] = error
            if len(findings) == 1:
                break  # the others need a decoder that ends
    return findings


def specs_to_check(overrides: list[str]) -> list[RunSpec]:
    """Unless a model is named, each decoder gets the tiny model of its own kind."""
    limited = [f"limit={PROMPTS}", *overrides]
    lines = to_hydra(overrides)
    composed = compose("config", [line for line in lines if not is_swept(line)])
    swept = dict(parse_override(line) for line in lines if is_swept(line))
    if "model" in composed.user_values or "model" in swept:
        return resolve_runs(limited, multirun=True)
    names_by_kind = defaultdict(list)
    for name in swept.get("decoder", [composed.choices["decoder"]]):
        names_by_kind[decoder_class(name).model_kinds[0]].append(name)
    specs = []
    for kind, names in names_by_kind.items():
        # In float64 a batch's rounding cannot pass for a decoder's fault.
        tiny = [*TOYS[kind], "model.dtype=float64"]
        specs += resolve_runs([*tiny, *limited, f"decoder={','.join(names)}"], multirun=True)
    return specs


def title_of(spec: RunSpec) -> str:
    options = [
        f"{key}={value}" for key, value in spec.changed.items() if key.startswith("decoder.")
    ]
    return " ".join([spec.label, *options])


def print_findings(findings: Findings) -> None:
    width = max(map(len, findings))
    for name, error in findings.items():
        verdict = f"FAILED: {with_traceback(error)}" if error else "ok"
        print(f"{name:{width}}  {verdict}", flush=True)


def check(overrides: list[str]) -> int:
    plans = plan_runs(specs_to_check(overrides), Planner(cache(loader_for)))
    has_failed = False
    for _, on_one_model in groupby(plans, lambda plan: plan.spec.model):
        model = None  # the last one is freed before the next is loaded
        for plan in on_one_model:
            model = model or plan.loader.load()
            print(f"\n{title_of(plan.spec)}", flush=True)
            findings = run_checks(plan, model)
            print_findings(findings)
            has_failed |= any(findings.values())
    return int(has_failed)
