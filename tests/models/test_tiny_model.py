"""The embedded models show true trade-offs on items that they never saw."""

from random import Random

import pytest
from checkpoints import TINY

from dllm_bench import load_model, load_task
from scripts.tiny_training import tiny_gemma
from scripts.tiny_training.tiny_masked import Source, train

TASKS = ["running_totals", "sudoku", "countdown"]


@pytest.mark.parametrize("name", ["tiny_masked", "tiny_gemma"])
def test_it_is_small(name):
    assert sum(file.stat().st_size for file in TINY.with_name(name).rglob("*")) <= 5_000_000


def test_tiny_gemma_is_accurate_and_does_not_saturate(bench):
    bench.run("model=tiny_gemma", "limit=25", "batch_size=25")
    row = bench.row()
    assert row["accuracy"] >= 90
    assert row["passes_per_block"] >= 4
    assert min(len(sample["blocks"]) for sample in bench.log()) >= 4


def test_the_trade_off(bench):
    bench.run(
        *("-m", "decoder=vanilla,fast_dllm", "decoder.tokens_per_step=1,8"),
        *("task=sudoku", "batch_size=16", "limit=80"),
    )
    fast, vanilla, hasty = bench.summary().sort_values(["decoder", "tpf"]).to_dict("records")
    assert vanilla["n"] == 80
    assert vanilla["accuracy"] >= 90
    assert fast["accuracy"] >= vanilla["accuracy"] - 3
    assert fast["tpf"] >= 2 * vanilla["tpf"]
    assert hasty["accuracy"] <= vanilla["accuracy"] - 20


@pytest.mark.parametrize("name", TASKS)
def test_no_test_item_is_trained_on(name):
    task, random = load_task(name, protocol="tiny"), Random(0)
    tested = {
        str(task.essence(item.row)) for seed in range(3) for item in task.select(seed=seed).items
    }
    assert not tested & {str(task.essence(task.training_row(random))) for _ in range(5000)}


def test_training_writes_a_checkpoint_that_loads(tmp_path, capsys):
    train([Source(load_task("sudoku", protocol="tiny"), 32, 2)], tmp_path, steps=2, seed=0)
    assert "step 2/2" in capsys.readouterr().out
    model = load_model(tmp_path, device="cpu")
    assert model.logits(model.encode("Sudoku:")).isfinite().all()


def test_gemma_training_writes_a_checkpoint_that_loads(tmp_path):
    tiny_gemma.train(load_task("running_totals", protocol="tiny", min_steps=8), tmp_path, 1, seed=0)
    assert load_model(tmp_path, device="cpu").card.sampler["canvas_length"] == 16
