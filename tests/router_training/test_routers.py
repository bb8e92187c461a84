"""Training, storing and finding routers."""

import json
import shutil
import subprocess
import time
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from checkpoints import TINY, write_checkpoint
from commandline import COMMAND, write_jsonl
from safetensors.torch import load_file, save_file
from scripted import scripted, with_confidences

from dllm_bench import BenchError, load_task
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.router_training import objectives
from dllm_bench.router_training.examples import TRAIN, ExampleMaker, split_of
from dllm_bench.router_training.fitting import Fit
from dllm_bench.router_training.recipe import plan_recipes
from dllm_bench.router_training.shards import write_shard
from dllm_bench.routers.networks import BlockSelector, PositionSelector
from dllm_bench.routers.storage import StoredRouter

SHIPPED = TINY / "routers"
SMALL = ["lbs_prompts=20", "lps_prompts=20", "chunk=5", "lbs_epochs=3", "lps_epochs=3"]
SMALL = [f"routers.{each}" for each in [*SMALL, "filter_epochs=3"]] + ["model.device=cpu"]
SUDOKU = [*SMALL, "routers.tasks=[sudoku]"]


def test_sizes_are_the_papers():
    counts = [
        sum(p.numel() for p in each.parameters())
        for each in (BlockSelector(4096, 512), PositionSelector())
    ]
    assert counts == [613_569, 17_377]


def test_padding_does_not_reach_real_positions():
    torch.manual_seed(0)
    lbs, lps = BlockSelector(8, 6).eval(), PositionSelector().eval()
    padding = torch.arange(6)[None] >= 4
    for network, inputs in (
        (lbs, [torch.rand(1, 6), torch.rand(1, 6, 8)]),
        (lps, [torch.rand(1, 6, 5)]),
    ):
        alone = network(*(each[:, :4] for each in inputs))
        torch.testing.assert_close(network(*inputs, padding)[:, :4], alone)


@pytest.mark.parametrize("length", [32, 64])
def test_the_shipped_routers_learned_and_hold_their_calibration(length):
    lbs, lps = (
        StoredRouter.open(SHIPPED / f"{kind}-{length}.safetensors").header
        for kind in ("lbs", "lps")
    )
    assert lbs["validation_loss"]["trained"] < lbs["validation_loss"]["untrained"]
    assert lps["calibration"]["validation_false_positives"] <= 0.01
    assert lps["calibration"]["test_false_positives"] < 0.015


def test_splits_are_80_10_10_and_each_gets_every_source():
    splits = np.array([split_of(Prompt(str(at), [])) for at in range(1000)])
    assert np.bincount(splits).tolist() == [800, 100, 100]
    assert min(np.bincount(splits[source::2]).min() for source in range(2)) > 35


def test_replay_labels_by_hand(tiny):
    # The model keeps predicting 50; the finished answer has 51 at the two middle positions.
    model = scripted(tiny, with_confidences(tiny, [50] * 4, [0.3, 0.95, 0.5, 0.4]))
    maker = ExampleMaker(model, EngineSettings(gen_length=4), block_length=4)
    examples = maker.replayed([Prompt("8", [10])], np.array([[50, 51, 51, 50]]))
    assert examples["is_open"].tolist() == [[True] * 4, [False, False, True, False]]
    assert examples["is_final"].tolist() == [[True, False, False, True], [False] * 4]
    assert examples["features"][1, 0, [0, 3, 4]] == pytest.approx([0.5, 1 / 4, 2 / 4])
    assert examples["split"].tolist() == [split_of(Prompt("8", [10]))] * 2
    mask = tiny.card.mask_id
    assert model.network.calls[1][0].tokens.tolist() == [10, 50, 51, mask, 50]


def test_lbs_examples_mask_a_part_of_one_block_and_all_later_ones(tiny):
    model = scripted(tiny, with_confidences(tiny, [50] * 12, [0.5] * 12))
    maker = ExampleMaker(model, EngineSettings(gen_length=12), block_length=4)
    examples = maker.masked([Prompt("0", [10])], np.full((1, 12), 50), repeats=40)
    starts = set()
    for [segment] in model.network.calls:
        is_masked = segment.tokens[1:] == tiny.card.mask_id
        starts.add(start := int(is_masked.argmax()) // 4 * 4)
        assert is_masked[start + 4 :].all()
    assert starts == {0, 4, 8}
    assert examples["loss"][examples["is_real"]] == pytest.approx(np.log(2), abs=1e-5)


def test_calibration_by_hand():
    # One of 100 negatives may pass, so the threshold must clear the second highest, 0.9.
    probabilities = torch.tensor([0.99, 0.9] + [0.1] * 98 + [0.95, 0.92, 0.85, 0.5])
    batch = {
        "features": probabilities.logit()[None],
        "is_final": (torch.arange(104) >= 100)[None],
        "is_open": torch.ones(1, 104, dtype=torch.bool),
    }
    found = objectives.calibrate(lambda features, padding: features, [batch], allowed=0.01)
    assert 0.9 <= found["threshold"] < 0.901
    assert (found["validation_recall"], found["validation_false_positives"]) == (0.5, 0.01)


def test_the_warm_up_loss_favours_the_same_selections_and_does_not_saturate():
    batch = {
        "entropy": torch.zeros(1, 3),
        "top": torch.zeros(1, 3, dtype=torch.long),
        "loss": torch.tensor([[0.2, 4.0, 0.0]]),
        "is_real": torch.tensor([[True, True, False]]),
    }

    def gradient(losses, values):
        logits = torch.tensor([values], requires_grad=True)
        losses(torch.zeros(1, 8), lambda *_: logits, batch).sum().backward()
        return logits.grad[0].tolist()

    paper, warm_up = objectives.lbs_losses, objectives.lbs_warm_up_losses
    assert gradient(paper, [0.0, 0.0]) == pytest.approx([-0.2, 0.75])
    assert gradient(warm_up, [0.0, 0.0]) == pytest.approx([-0.4, 1.5])
    assert gradient(paper, [-12.0, 12.0]) == pytest.approx([0, 0], abs=1e-4)
    assert gradient(warm_up, [-12.0, 12.0]) == pytest.approx([-0.8, 3], abs=1e-4)
    assert objectives.constant_lbs_loss([batch]) == 0
    easy = batch | {"loss": torch.tensor([[0.2, 0.4, 0.0]])}
    assert objectives.constant_lbs_loss([easy]) == pytest.approx(-0.7)


def test_the_warm_up_counts_steps_across_epochs_and_resumes(tmp_path):
    used = []

    def losses(name):
        return lambda network, batch: used.append(name) or network(batch["input"])

    shard = tmp_path / "shard.npz"
    write_shard(shard, {"input": np.ones((2, 1), np.float32), "split": np.full(2, TRAIN)})
    warm_up = {"warm_up_losses": losses("warm-up"), "warm_up_steps": 3}
    for epochs in (1, 3):
        fit = Fit("lbs", losses("paper"), lambda _: (0.0,), [shard], epochs, 1, 0.1, **warm_up)
        fit.run(torch.nn.Linear(1, 1), tmp_path / "lbs.state", seed=0)
    assert used == ["warm-up"] * 3 + ["paper"] * 3


def weights(folder):
    return {
        (file.name, name): t
        for file in folder.glob("*.safetensors")
        for name, t in load_file(file).items()
    }


def test_a_killed_training_resumes_to_the_same_routers(bench, tmp_path):
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"
    for moment in ("lbs-5-10.npz", "lps.state"):
        command = [*COMMAND, "train-routers", *SUDOKU, f"output_dir={killed}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not list(killed.glob(f"work-*/{moment}")):
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
    for folder in (killed, unbroken):
        outcome = bench.call("train-routers", *SUDOKU, f"output_dir={folder}")
        assert (outcome.status, "test_false_positives" in outcome.out) == (0, True)
    torch.testing.assert_close(weights(killed), weights(unbroken))
    assert sorted(each.name for each in killed.iterdir()) == [
        f"{kind}-32.safetensors" for kind in ("lbs", "learn2pd", "lps")
    ]
    loss = StoredRouter.open(killed / "lbs-32.safetensors").header["validation_loss"]
    assert loss["trained"] < loss["untrained"]


@pytest.mark.parametrize("source", ["random", "reference"])
def test_from_a_file_on_a_shifted_model_to_a_run(bench, tmp_path, request, source):
    if source == "reference":
        shared = request.getfixturevalue("shared")
        model, data = shared / "reference/dream", shared / "data/gsm8k"
    else:
        model, data = write_checkpoint(tmp_path / "dream", "dream"), tmp_path / "questions"
        data.mkdir()
        for split, numbers in (("train", range(30)), ("test", [99])):
            write_jsonl(
                data / f"{split}.jsonl", [{"question": f"{n}?", "answer": "1"} for n in numbers]
            )
    common = ["model=dream_7b_instruct", f"model.source={model}", "gen_length=16"]
    run = [*common, "-m", "decoder=eb_decode,learn2pd", "decoder.cache=dual", "task=gsm8k"]
    run += [f"task.data={data}", "limit=1"]
    refused = bench.attempt(*run)
    assert (refused.status, bench.folders) == (1, [])
    advised = refused.err.partition("`dllm-bench ")[2].partition("`")[0].split()
    assert {"train-routers", f"model={model}", "gen_length=16"} <= set(advised)

    training = [*advised, *SMALL, f"routers.data={data}"]
    training += ["routers.allow_unchecked_data=true"] if source != "reference" else []
    assert bench.call(*training).status == 0
    bench.run(*run)
    assert bench.call(*training, "seed=1").status == 0
    bench.run(*run)
    assert len(bench.folders) == 4  # other weights are other runs
    assert len(list(tmp_path.glob("cache/dllm-bench/routers/*/replaced-*/*.safetensors"))) == 3


def test_test_items_are_never_trained_on(tmp_path):
    for name, split, rows in [
        (
            "mine",
            "train",
            [{"question": each} for each in ("Keep me", "own TEST", "1 + 1?", "Find x")],
        ),
        ("mine", "test", [{"question": "Own test."}]),
        ("gsm8k", "test", [{"question": "1+1?", "answer": "2"}]),
        ("math500", "test", [{"problem": "Find $x$.", "answer": "2"}]),
    ]:
        (tmp_path / name).mkdir(exist_ok=True)
        write_jsonl(tmp_path / name / f"{split}.jsonl", rows)
    [recipe] = plan_recipes([f"routers.data={tmp_path}/mine"])
    assert list(recipe.prompts.lbs) == ["Question: Keep me\nAnswer:"]
    with pytest.raises(BenchError, match="named as a test split"):
        plan_recipes([f"routers.data={tmp_path}/mine/test.jsonl"])

    [recipe] = plan_recipes(["routers.tasks=[countdown]"])
    tested = {item.prompt for item in load_task("countdown", protocol="tiny").select().items}
    assert not tested & set(islice(recipe.prompts.lps, 3000))


def test_data_that_cannot_be_checked_for_test_items_is_refused(tmp_path):
    data = f"routers.data={write_jsonl(tmp_path / 'train.jsonl', [{'question': 'Why?'}])}"
    with pytest.raises(BenchError, match=r"gsm8k.*data_root=.*routers\.allow_unchecked_data=true"):
        plan_recipes([data])
    [recipe] = plan_recipes([data, "routers.allow_unchecked_data=true"])
    assert "allow_unchecked_data" not in recipe.settings.identity()


def test_hub_sources_are_read_in_turn_and_not_while_planning(tmp_path):
    for name, column in (("gsm8k", "question"), ("math500", "problem")):
        (tmp_path / name).mkdir()
        write_jsonl(tmp_path / name / "test.jsonl", [{column: f"{name} 0", "answer": "1"}])
        write_jsonl(
            tmp_path / name / "train.jsonl",
            [{column: f"{name} {n}", "answer": "1"} for n in range(3)],
        )
    sources = (
        f"[{{hub:{tmp_path}/gsm8k,column:question}},{{hub:{tmp_path}/math500,column:problem}}]"
    )
    overrides = ["routers=paper", f"data_root={tmp_path}", f"routers.lbs_sources={sources}"]
    [recipe] = plan_recipes(overrides)
    with pytest.raises(BenchError, match=r"Cannot load deepmind/aqua_rat.*fetch.*routers\.data="):
        next(iter(recipe.prompts.lps))
    [recipe] = plan_recipes([*overrides, f"routers.lps_sources={sources}"])
    assert (recipe.settings.lbs_prompts, recipe.settings.lps_prompts) == (92_000, 10_000)
    assert [each.split("\n")[0] for each in recipe.prompts.lbs] == [
        f"Question: {name} {n}" for n in (1, 2) for name in ("gsm8k", "math500")
    ]


def test_prompts_are_streamed(tmp_path):
    def peak_bytes(count):
        # Few long rows, since the interpreter's own caches keep up to 60 bytes for each row read.
        rows = ({"question": f"{n} " + "word " * 20_000} for n in range(count))
        file = write_jsonl(tmp_path / "train.jsonl", rows)
        [recipe] = plan_recipes([f"routers.data={file}", "routers.allow_unchecked_data=true"])
        tracemalloc.start()
        assert sum(1 for _ in recipe.prompts.lbs) == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(40) < 1.2 * peak_bytes(10)


def with_header(**changes):
    def change(path):
        header = StoredRouter.open(path).header | changes
        save_file(
            {k: v.clone() for k, v in load_file(path).items()},
            path,
            {"dllm_bench": json.dumps(header)},
        )

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no trained lps router"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole router"),
        (with_header(model_revision="other"), "trained for model_revision other"),
        (with_header(length=512), "trained for length 512"),
        (with_header(format_version=2), "format version 2"),
    ],
)
def test_a_missing_or_mismatched_router_gives_the_command(bench, tmp_path, damage, message):
    folder = shutil.copytree(SHIPPED, tmp_path / "routers")
    damage(folder / "lps-64.safetensors")
    outcome = bench.attempt("decoder=eb_decode", f"decoder.routers={folder}")
    assert (outcome.status, bench.folders) == (1, [])
    assert message in outcome.err
    assert "dllm-bench train-routers model=tiny_masked gen_length=64" in outcome.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("routers.lbs_epoch=1", "Did you mean routers.lbs_epochs"),
        ("routers=smal", "Did you mean small"),
        ("limit=3", "Unknown key 'limit'"),
        ("model=tiny_gemma", "for masked models"),
        ("routers.data=/no/such", "neither a file nor a folder"),
    ],
)
def test_bad_input(bench, overrides, message):
    outcome = bench.call("train-routers", overrides)
    assert (outcome.status > 0, message in outcome.err) == (True, True)
