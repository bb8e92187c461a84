"""`dllm-bench fetch`, against a hub on loopback."""

import json

import pytest
from commandline import in_subprocess, read_jsonl
from mock_hub import COMMIT, hub_of, write_data_set
from reproducing import SMALL_ROUTERS, table
from servers import serving

from dllm_bench.commands.fetch import downloads_for
from dllm_bench.models.sources.pins import PINNED
from dllm_bench.routers.storage import StoredRouter

LLADA, DREAM = "GSAI-ML/LLaDA-8B-Instruct", "Dream-org/Dream-v0-Instruct-7B"
ANSWERS = "Zigeng/dParallel_LLaDA_Distill_Data"
EARLIER = "0123" * 10
TEST_SETS = "the test sets that the routers must not see"


@pytest.fixture
def repos(shared, tmp_path):
    """The reference checkpoints under the real models' names, and a few rows of real data."""
    train, test, math500 = (
        read_jsonl(shared / f"data/{name}.jsonl")[:30]
        for name in ("gsm8k/train", "gsm8k/test", "math500/test")
    )
    train.sort(key=lambda row: len(row["question"]))
    answered = [{"question": row["question"], "llm_response": row["answer"]} for row in train]
    asked = [{"question": row["question"], "options": ["A)1", "B)2"]} for row in train]
    data_sets = {
        "openai/gsm8k": ({"train": train[:1], "test": test}, "main"),
        "HuggingFaceH4/MATH-500": ({"test": math500}, "default"),
        "deepmind/aqua_rat": ({"train": asked}, "raw"),
        ANSWERS: ({"train": answered}, "default"),
    }
    return {LLADA: shared / "reference/llada", DREAM: shared / "reference/dream"} | {
        name: write_data_set(tmp_path / "hub" / name, *parts) for name, parts in data_sets.items()
    }


def machine(hub, tmp_path):
    """A fresh machine, which has not been told that it is offline."""
    return {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}


def test_after_fetch_a_reproduce_finishes_with_the_hub_switched_off(repos, tmp_path):
    out, downloaded = tmp_path / "out", set()
    command = ["reproduce", "paper=eb_decode,lsp", "model=llada_8b_instruct", "task=gsm8k"]
    command += ["decoder=eb_decode,lsp", "limit=1", "gen_length=8", "trace_items=0", *SMALL_ROUTERS]
    command += [f"output_dir={out}"]
    with serving(hub_of(repos, downloaded)) as hub:
        fetched = in_subprocess("fetch", *command, **machine(hub, tmp_path))
    assert fetched.returncode == 0, fetched.stderr
    assert {name.rpartition("/")[0] for name in downloaded} == repos.keys() - {DREAM}
    assert not out.exists()

    done = in_subprocess(*command, "model.device=cpu", **machine(hub, tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("cannot be reached, so only cached files are used") == 1
    assert "the latest cached" not in done.stderr
    for name, cells in (("eb_decode-table1", 3), ("lsp-table1", 2)):
        assert table(out, name)["status"].tolist() == ["complete"] * cells
    [lbs] = out.glob("routers/*/lbs-8.safetensors")
    assert StoredRouter.open(lbs).header["answers"] == ANSWERS
    assert StoredRouter.open(lbs).header["data_revisions"] == {ANSWERS: COMMIT}
    lps = StoredRouter.open(lbs.with_name("lps-8.safetensors"))
    assert lps.header["data_revisions"] == {"deepmind/aqua_rat": COMMIT}
    calibration = json.loads(next(out.glob("calibration/*/run.json")).read_text())
    assert calibration["config"]["task"]["split"] == "train"
    assert calibration["model_revision"] == PINNED[LLADA.lower()]


def test_what_is_gated_costs_only_itself_and_names_the_cure(repos, tmp_path):
    downloaded, gated = set(), {LLADA, "HuggingFaceH4/MATH-500"}
    sweep = ["run", "-m", "model=llada_8b_instruct,dream_7b_instruct", "task=math500,gsm8k"]
    sweep += [f"task.revision={EARLIER}"]
    with serving(hub_of(repos, downloaded, gated)) as hub:
        fetched = in_subprocess("fetch", *sweep, **machine(hub, tmp_path))
    assert fetched.returncode == 1
    assert sorted(line.partition(":")[0] for line in fetched.stdout.splitlines()) == [
        f"FAILED  model {LLADA}",
        "FAILED  task math500",
        f"ready   model {DREAM}",
        "ready   task gsm8k",
    ]
    assert f"task gsm8k: openai/gsm8k, at commit {EARLIER}" in fetched.stdout
    failures = [line for line in fetched.stderr.splitlines() if line.startswith("Not fetched")]
    assert ["hf auth login" in line for line in failures] == [True, True]
    assert {f"{DREAM}/{file.name}" for file in repos[DREAM].iterdir()} <= downloaded


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [
        (
            "run +experiment=demo",
            ["model builtin:tiny_gemma", "model builtin:tiny_masked", "task running_totals"],
        ),
        (
            "model=dream_7b_instruct task=writingprompts judge=local",
            ["judge Qwen/Qwen2.5-7B-Instruct", f"model {DREAM}", "task writingprompts"],
        ),
        (  # LSP's floor is fitted on LLaDA and GSM8K, whichever cells are chosen
            "paper=lsp model=dream_7b_instruct task=mbpp",
            [f"model {DREAM}", f"model {LLADA}", "task gsm8k", "task mbpp"],
        ),
        (
            "paper=lsp model=dream_7b_instruct task=mbpp decoder.min_margin=2",
            [f"model {DREAM}", "task mbpp"],
        ),
        (
            "train-routers model=dream_7b_instruct hours=1",
            [
                f"LBS's data for {DREAM}",
                "LPS's prompts deepmind/aqua_rat",
                f"model {DREAM}",
                TEST_SETS,
            ],
        ),
    ],
)
def test_what_a_command_needs(arguments, needed):
    assert sorted({name for name, _ in downloads_for(arguments.split(), "config")}) == needed


def test_the_tiny_scale_is_ready_without_a_hub(bench):
    outcome = bench.call("fetch", "reproduce", "-n", "paper=eb_decode", "scale=tiny", "task=sudoku")
    assert (outcome.status, "Everything is fetched" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("argument", "message"),
    [("reprodue", "Did you mean reproduce"), ("task=gsm8", "Did you mean gsm8k")],
)
def test_bad_input(bench, argument, message):
    outcome = bench.call("fetch", argument)
    assert (outcome.status, message in outcome.err) == (2, True)
