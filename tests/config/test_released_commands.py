"""Command lines of release 0.1.0, with the runs that it made of them."""

import shlex
import sys
from pathlib import Path

import pytest

from dllm_bench.config.groups import user_configs
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.hashing import digest
from dllm_bench.models.families.table import FAMILIES

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS_ADDED_SINCE = {"baseline_model", "full_batch"}
# Each with the number of its runs, and a hash of their values.
RELEASED = [
    (
        "model=llada_8b_instruct decoder=vanilla,fast_dllm decoder.threshold=0.7,0.9 "
        "task=gsm8k limit=100",
        3,
        "31bf5feae2b5",
    ),
    (
        "model=llada_8b_instruct decoder=fast_dllm decoder.cache=dual task=gsm8k limit=100",
        1,
        "15ba27a4b608",
    ),
    (
        "model=llada_1_5 decoder=vanilla,fast_dllm decoder.threshold=0.7,0.9 suite=math",
        6,
        "17660021bd4d",
    ),
    (
        "model=llada_8b_instruct task=custom task.data=items.csv task.grader=exact",
        1,
        "e5d6773347d1",
    ),
    ("model=llada_8b_instruct task=lm_eval task.name=gsm8k task.shots=0", 1, "7ce4435a814e"),
    ("model=llada_8b_instruct suite=multiple_choice limit=200", 7, "efd0bb141afb"),
    (
        "'decoder=glob(*,exclude=[klass,eb_sampler,wino,dkv_cache,lookahead,local_cache,se*,"
        "autoregressive,sdar,fast_dllm_v2,dllm_cache,d2cache,prophet,dpad,daedal,"
        "draft*,guidance])' "
        "decoder.bound=0.1,0.5 task=sudoku limit=50",
        8,
        "22514d6feb3b",
    ),
    ("model=diffusion_gemma decoder=vanilla,oba,flowblock suite=code", 6, "cd7d786b1bed"),
    (
        "model=tiny_gemma decoder=vanilla,oba decoder.promote=tokens,signal,time limit=20",
        4,
        "6beccf15afc1",
    ),
    (
        "model=dream_7b_base,org/name protocol=fast_dllm,lsp suite=all +seed=3 "
        "sources.dream_7b_base=007",
        28,
        "91f60dff6f48",
    ),
    (
        "model=org/name +decoder=lsp 'task.prompt=Q: {{ start }}' 'task.stop=[a,b]' "
        "'output_dir=a b/é'",
        1,
        "26a527b01369",
    ),
]


@pytest.fixture(autouse=True)
def forget_the_examples(monkeypatch):
    """Other tests import edited copies of them under the same names."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for file in EXAMPLES.glob("*.py"):
        sys.modules.pop(file.stem, None)


def options_as_released(run):
    options = run.decoder.model_dump(mode="json")
    assert options.pop("settle_before_promotion", True)
    if run.names["decoder"] == "flowblock":  # null is the checkpoint's, which is LLaDA-2's 32
        options["block_length"] = options["block_length"] or 32
    return options


@pytest.mark.parametrize(("line", "count", "values"), RELEASED)
def test_a_released_command_line_asks_for_the_same_runs(line, count, values, monkeypatch):
    llada = FAMILIES["llada"].configs  # what org/name would be found to be
    monkeypatch.setattr("dllm_bench.config.checkpoints.configs_on_hub", lambda *_: llada)
    with user_configs(str(EXAMPLES)):
        runs = resolve_runs(shlex.split(line), multirun=True)
    described = [
        [
            run.names,
            run.model.source,
            options_as_released(run),
            run.task.prompt_settings(),
            run.task.stop,
            run.settings.model_dump(exclude=SETTINGS_ADDED_SINCE),
            run.changed,
        ]
        for run in runs
    ]
    assert (len(runs), digest(described)[:12]) == (count, values)
