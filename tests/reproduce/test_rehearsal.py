"""A user's first evening: `fetch` from a hub, and then all three papers offline on a GPU.

The hub and the judge are mocks, the GPU is simulated, and the models are small ones under the real
names. So this proves the path, and says nothing about speed or about any paper.
"""

import pandas as pd
import pytest
from checkpoints import TINY_GEMMA
from commandline import in_subprocess, read_jsonl
from mock_hub import hub_of, write_data_set
from mock_judge import GOOD, Script
from reproducing import SMALL_ROUTERS, table
from servers import serving
from simulated_gpu import on_simulated_gpu

TASKS = "gsm8k,humaneval,arc_challenge,writingprompts"
CELLS = {"eb_decode-table1": 34, "lsp-table1": 20, "oba-table1": 12}
# The simulation is slow. Naming a floor skips its calibration, which takes thousands of passes.
SHORT = ["table=table1", "limit=1", "seed=0", "trace_items=0", "decoder.min_margin=2"]
# DiffusionGemma gets its real blocks, in two steps each, and the masked models get four tokens.
LENGTHS = {"LENGTH_uniform": "512", "LENGTH_masked": "4"}
SHORT += ["gen_length=${oc.env:LENGTH_${model.kind}}"]
SHORT += ["decoder.canvas_length=256", "decoder.max_denoising_steps=2"]
ARC_ROW = {
    "question": "Which of these melts first?",
    "choices": {"text": ["Ice", "Iron"], "label": ["A", "B"]},
    "answerKey": "A",
}
STORY_ROW = {"prompt": "[ WP ] You 're late .\n", "story": "It was noon."}


def data_sets(shared):
    """The splits and the subset of each. A few short rows keep the passes small."""

    def shortest(name):
        rows = read_jsonl(shared / f"data/{name}.jsonl")
        return sorted(rows, key=lambda row: len(str(row)))[:30]

    train = shortest("gsm8k/train")
    answered = [{"question": row["question"], "llm_response": row["answer"]} for row in train]
    asked = [{"question": row["question"], "options": ["A)1", "B)2"]} for row in train]
    arc = {split: [ARC_ROW] for split in ("train", "validation", "test")}
    return {
        "openai/gsm8k": ({"train": train, "test": shortest("gsm8k/test")}, "main"),
        "HuggingFaceH4/MATH-500": ({"test": shortest("math500/test")}, "default"),
        "openai/openai_humaneval": ({"test": shortest("humaneval/test")}, "default"),
        "allenai/ai2_arc": (arc, "ARC-Challenge"),
        "euclaise/writingprompts": ({"test": [STORY_ROW]}, "default"),
        "deepmind/aqua_rat": ({"train": asked}, "raw"),
        "horseee/MixChain-Z-PRM12K": ({"train": train}, "default"),
        "AI-MO/NuminaMath-CoT": ({"train": shortest("math500/test")[:1]}, "default"),
        "Zigeng/dParallel_LLaDA_Distill_Data": ({"train": answered}, "default"),
        "Zigeng/dParallel_Dream_Distill_Data": ({"train": answered}, "default"),
    }


@pytest.fixture
def repos(shared, tmp_path):
    models = {
        "GSAI-ML/LLaDA-8B-Instruct": shared / "reference/llada",
        "GSAI-ML/LLaDA-1.5": shared / "reference/llada",
        "Dream-org/Dream-v0-Instruct-7B": shared / "reference/dream",
        "google/diffusiongemma-26B-A4B-it": TINY_GEMMA,
    }
    data = {
        name: write_data_set(tmp_path / "hub" / name, *parts)
        for name, parts in data_sets(shared).items()
    }
    return models | data


def test_the_first_night_ends_with_three_tables_and_their_claims(repos, tmp_path):
    out = tmp_path / "out"
    command = ["reproduce", "hours=1", f"task={TASKS}", *SHORT, *SMALL_ROUTERS]
    command += ["judge=vllm", f"output_dir={out}"]
    with serving(hub_of(repos, set())) as hub:
        machine = {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        machine |= LENGTHS
        fetched = in_subprocess("fetch", *command, **machine)
    assert fetched.returncode == 0, fetched.stderr

    with serving(Script(GOOD).handler()) as judge:
        night = on_simulated_gpu(*command, f"judge.base_url={judge}/v1", **machine)
    assert night.returncode == 0, night.stdout + night.stderr
    assert "cannot be reached, so only cached files are used" in night.stderr

    for name, cells in CELLS.items():
        assert table(out, name)["status"].tolist() == ["complete"] * cells
    paths = {
        (sample["device"], sample["static_path"])
        for file in out.glob("runs/*/*/samples.jsonl")
        for sample in read_jsonl(file)
    }
    assert paths == {("Simulated H100", "static+graphs+compiled")}  # nothing fell back
    claims = pd.read_csv(out / "claims.csv")
    assert set(claims["paper"]) == {"eb_decode", "lsp", "oba"}
    assert set(claims["verdict"]) == {"undecided"}  # one item a task can decide nothing
    assert set(claims.dropna(subset="estimate")["paper"]) == {"eb_decode", "lsp", "oba"}
