"""Any lm-eval task, group or tag, run through our engine."""

import json
import re
from functools import cached_property
from typing import Any

from pydantic import Field, model_validator

from dllm_bench.errors import ConfigError, unknown
from dllm_bench.graders.base import Grader, Row
from dllm_bench.graders.lm_eval import LmEvalGrader, averaged_metrics
from dllm_bench.hashing import digest, seed_from
from dllm_bench.tasks.base import MAX_SHOTS, Item, Selection, Task
from dllm_bench.tasks.dataset import seeded_subset
from dllm_bench.tasks.lettering import lettered
from dllm_bench.tasks.lm_eval_loading import hub_commits, load_tasks
from dllm_bench.tasks.lm_eval_shots import OtherItemSampler

# These keys shape the prompt. They are part of a run's identity, since a user may edit the YAML.
PROMPT_KEYS = ("description", "doc_to_text", "doc_to_choice", "doc_to_target", "gen_prefix")
# GPQA's terms forbid publishing its questions. The group `leaderboard` holds them too.
GPQA = re.compile(r"(?<![a-z])gpqa|^leaderboard$", re.IGNORECASE)


class LmEval(Task):
    grading_options = Task.grading_options | {"metric", "filter"}
    location_options = Task.location_options | {"include_path"}

    name: str
    data: str | None = None
    revision: str | None = None  # a branch, tag or commit of its data set on the hub
    include_path: str | None = None  # a folder of further lm-eval YAML files
    shots: int | None = Field(None, ge=0, le=MAX_SHOTS)  # None: the task's own number
    metric: str | None = None  # with `filter`, it chooses the score that is our accuracy
    filter: str | None = None
    choice_instruction: str = "Reply with the letter of the best option."

    @model_validator(mode="before")
    @classmethod
    def _keep_gpqa_private(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not GPQA.search(str(values.get("name"))):
            return values
        if values.get("publishable"):
            raise ValueError("GPQA's terms forbid publishing it, so leave out task.publishable")
        return values | {"publishable": False}

    @cached_property
    def _tasks(self) -> dict[str, Any]:
        return load_tasks(self.name, self.data, self.include_path, self.revision)

    def make_grader(self) -> Grader:
        return LmEvalGrader(lambda name: self._tasks[name], self.metric, self.filter)

    def select(self, limit: int | None = None, seed: int = 0) -> Selection:
        docs: dict[str, tuple[str, Row]] = {}
        described: list[object] = []
        for name, task in self._tasks.items():
            self._check_scoring(name, task)
            self._check_terms(name, task)
            if self._shots(task) and not isinstance(task.sampler, OtherItemSampler):
                task.sampler = OtherItemSampler(task)
            prefix = f"{name}/" if len(self._tasks) > 1 else ""
            for index, doc in enumerate(task.task_docs):
                docs[f"{prefix}{index}"] = (name, doc)
            described.append(self._description(task))
            described += self._corrections(task)
        items = [self._item(id, *docs[id], seed) for id in seeded_subset(list(docs), limit, seed)]
        return Selection(items, digest(docs, described), hub_commits(self._tasks), list(docs))

    def _description(self, task: Any) -> list[Any]:
        """All that shapes a task's prompts, besides its items."""
        values = [task.config[key] for key in PROMPT_KEYS]
        templates = [value for value in values if isinstance(value, str)]
        shots = self._shots(task)
        examples = task.sampler.df if shots else []
        return [task.VERSION, templates, shots, examples]

    def _shots(self, task: Any) -> int:
        shots = self.shots
        if shots is None:
            shots = task.config.num_fewshot or 0
        examples = task.sampler.df if hasattr(task, "sampler") else []
        if shots > len(examples):
            raise ConfigError(f"lm-eval's {task.task_name} has fewer than {shots} examples.")
        return shots

    def _check_terms(self, name: str, task: Any) -> None:
        """A user's own task or group may hold GPQA under any name."""
        if self.publishable and GPQA.search(f"{name} {task.DATASET_PATH}"):
            raise ConfigError(
                f"lm-eval's {name} holds GPQA's questions, whose terms forbid publishing them. "
                "Pass task.publishable=false, which keeps them out of reports and W&B."
            )

    def _check_scoring(self, name: str, task: Any) -> None:
        if task.OUTPUT_TYPE != "generate_until":
            return
        metrics = averaged_metrics(task)
        if not metrics:
            raise ConfigError(f"lm-eval's {name} has no per-item metric; use `dllm-bench lm-eval`.")
        if self.metric and self.metric not in metrics:
            raise unknown("task.metric", self.metric, metrics)
        filters = [step["name"] for step in task.config.filter_list or [{"name": "none"}]]
        if self.filter and self.filter not in filters:
            raise unknown("task.filter", self.filter, filters)

    def _corrections(self, task: Any) -> list[str]:
        """How the prompts differ from lm-eval's plain draw and from a plain shuffle of options.

        These enter the data's hash, so that answers to prompts without them are never reused.
        """
        docs = list(task.task_docs)
        found = []
        if self._shots(task):
            if any(map(task.sampler.would_leak, docs)):
                found.append("no item is its own shot")
            docs += task.sampler.df
        is_choice = task.OUTPUT_TYPE == "multiple_choice"
        if is_choice and any(lettered(task, doc).keeps_given_order for doc in docs):
            found.append("options keep their order")
        return found

    def _item(self, id: str, name: str, doc: Row, seed: int) -> Item:
        task = self._tasks[name]
        shots = self._shots(task)
        if shots:
            task.sampler.set_rnd(seed_from("shots", seed, id))
            task.sampler.item = doc
        if task.OUTPUT_TYPE == "generate_until":
            prompt = task.fewshot_context(doc, shots, gen_prefix=task.doc_to_prefix(doc))
            return Item(id, prompt, {"task": name, "doc": json.loads(json.dumps(doc, default=str))})
        prompt = task.resolve_field(doc, task.config.description) or ""
        examples = task.sampler.sample(shots, eval_doc=doc) if shots else []
        for example in examples:
            solved = lettered(task, example)
            prompt += f"{solved.question}\nAnswer: {solved.row['answer'][0]}\n\n"
        asked = lettered(task, doc)
        return Item(id, f"{prompt}{asked.question}\n{self.choice_instruction}\nAnswer:", asked.row)
