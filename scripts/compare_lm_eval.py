"""Scores an autoregressive model on GSM8K twice: through our engine, and by lm-eval's `hf` model.

    python -m scripts.compare_lm_eval --output results/real-weights

lm-eval builds its own prompts, generates with transformers, and applies its own stop strings and
filters. Both sides keep their answers under --output, and a second call decodes nothing again.
The exit status is 1 if a prompt or a verdict differs.
"""

import argparse
import json
import sys
from pathlib import Path

import lm_eval
from lm_eval.loggers import EvaluationTracker

from dllm_bench import cli, load_task
from dllm_bench.commands.stored import one_run
from dllm_bench.config.compose import group_config
from dllm_bench.graders.lm_eval import cut_at
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.store.folder import ITEMS, SAMPLES, VERDICTS, RunFolder
from dllm_bench.store.jsonl import Line
from dllm_bench.tasks.lm_eval_loading import load_tasks

TASK = "gsm8k"


def run_ours(arguments: argparse.Namespace) -> RunFolder:
    folder = arguments.output / "ours"
    command = ["run", f"model={arguments.model}", "task=lm_eval", f"task.name={TASK}"]
    command += ["task.shots=0", f"limit={arguments.items}", f"batch_size={arguments.batch_size}"]
    command += [f"gen_length={arguments.length}", "model.dtype=float32", f"output_dir={folder}"]
    if arguments.data:
        command.append(f"task.data={arguments.data}")
    if cli.main(command):
        sys.exit(1)
    return one_run(folder)


def run_lm_eval(arguments: argparse.Namespace, weights: Path) -> list[Line]:
    """Its logged samples, on the items that our seeded order puts first."""
    folder = arguments.output / "lm-eval"
    if not any(folder.rglob("samples_*.jsonl")):
        ours = load_task("lm_eval", name=TASK, shots=0, data=arguments.data)
        indices = sorted(int(item.id) for item in ours.select(arguments.items).items)
        tracker = EvaluationTracker(output_path=str(folder))
        results = lm_eval.simple_evaluate(
            model="hf",
            model_args={"pretrained": str(weights), "dtype": "float32"},
            tasks=[load_tasks(TASK, arguments.data, include_path=None)[TASK]],
            samples={TASK: indices},
            num_fewshot=0,
            apply_chat_template=True,
            gen_kwargs={"max_gen_toks": arguments.length},
            batch_size=arguments.batch_size,
            device="cpu",
            evaluation_tracker=tracker,
        )
        samples = results.pop("samples")
        tracker.save_results_aggregated(results, samples)
        tracker.save_results_samples(TASK, samples[TASK])
    [file] = folder.rglob("samples_*.jsonl")
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def compare(run: RunFolder, logged: list[Line], loader: ModelLoader) -> bool:
    """Prints a line for each filter, and returns whether the prompts and verdicts all agree."""
    items, samples, verdicts = map(run.read, (ITEMS, SAMPLES, VERDICTS))
    codec = loader.card.codec
    by_id = {str(line["doc_id"]): line for line in logged}
    if by_id.keys() != samples.keys():
        sys.exit("The two sides hold other items. Give another --output.")
    other_prompts = []
    other_answers = []
    for id, line in by_id.items():
        context, options = line["arguments"]["gen_args_0"].values()
        if codec.tokenize(context) != codec.encode(items[id]["prompt"]):
            other_prompts.append(id)
        if cut_at(samples[id]["text"], options["until"]) != line["resps"][0][0]:
            other_answers.append(id)
    print(f"Items: {len(by_id)}")
    print(f"Items whose prompt's tokens differ: {other_prompts}")
    print(f"Items whose answer's text differs: {other_answers}")

    other_verdicts = []
    for filter in dict.fromkeys(line["filter"] for line in logged):
        lines = [line for line in logged if line["filter"] == filter]
        theirs = {str(line["doc_id"]): bool(line["exact_match"]) for line in lines}
        ours = {id: bool(verdicts[id]["scores"][f"exact_match,{filter}"]) for id in theirs}
        other_verdicts += [id for id in theirs if ours[id] != theirs[id]]
        print(f"Right by {filter}: {sum(ours.values())} ours, {sum(theirs.values())} lm-eval's")
    print(f"Items whose verdict differs: {other_verdicts}")
    return not (other_prompts or other_verdicts)


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="smollm2_135m", help="a name in conf/model")
    parser.add_argument("--data", help="a local copy of GSM8K, in place of the hub")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--length", type=int, default=256, help="the most tokens of an answer")
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()
    loader = ModelLoader(ModelSpec(source=group_config("model", arguments.model)["source"]))
    loader.checkpoint.shards()  # downloads the weights, so that both sides read one folder
    logged = run_lm_eval(arguments, loader.checkpoint.folder)
    return int(not compare(run_ours(arguments), logged, loader))


if __name__ == "__main__":
    sys.exit(main())
