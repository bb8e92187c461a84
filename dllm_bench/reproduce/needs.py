"""All that the planned tables need, for a dry run. It needs no GPU, and downloads nothing."""

from functools import cache
from pathlib import Path

from tabulate import tabulate

from dllm_bench.config.spec import RunSpec
from dllm_bench.graders.code import CodeGrader
from dllm_bench.graders.story import StoryGrader
from dllm_bench.models.devices.hardware import WEIGHTS_SHARE
from dllm_bench.models.sources.files import BUILTIN_PREFIX
from dllm_bench.models.sources.hub_sizes import download_size
from dllm_bench.models.spec import ModelSpec
from dllm_bench.reproduce.calibration import calibrations
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.router_training.settings import router_settings
from dllm_bench.tasks.lm_eval import GPQA, LmEval

# The bytes of each large model's weights in bf16, for a machine that cannot ask the hub.
LARGE_MODELS = {
    "GSAI-ML/LLaDA-8B-Instruct": 16.0e9,
    "GSAI-ML/LLaDA-1.5": 16.0e9,
    "Dream-org/Dream-v0-Instruct-7B": 15.2e9,
    "Dream-org/Dream-v0-Base-7B": 15.2e9,
    "google/diffusiongemma-26B-A4B-it": 51e9,
    "inclusionAI/LLaDA2.0-mini": 32.5e9,
    "inclusionAI/LLaDA2.1-mini": 32.5e9,
    "JetLM/SDAR-4B-Chat": 8.8e9,
    "JetLM/SDAR-8B-Chat": 16.4e9,
    "Efficient-Large-Model/Fast_dLLM_v2_7B": 15.2e9,
    "Qwen/Qwen2.5-7B": 15.2e9,
    "Qwen/Qwen2.5-7B-Instruct": 15.2e9,
    "Qwen/Qwen3-8B": 16.4e9,
    "meta-llama/Llama-3.1-8B-Instruct": 16.1e9,
}
GPQA_ON_THE_HUB = "Idavidrein/gpqa"
GATED = "gated: accept its terms on the hub, then run `hf auth login`"


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"


class Needs:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], None] = {}  # a subject and what it needs, each once
        self.downloads: dict[str, float] = {}  # the known sizes, by hub id
        self._ask_hub = cache(download_size)

    def add_run(self, spec: RunSpec) -> None:
        self._add(f"model: {spec.names['model']}", self._model(spec.model))
        self._add(f"data: {spec.names['task']}", self._data(spec))
        grader = spec.task.chosen_grader()
        if isinstance(grader, CodeGrader):
            self._add("code sandbox", "bubblewrap, to run model-written code")
        if isinstance(grader, StoryGrader):
            self._add("judge", self._judge(grader))

    def add_routers(self, planned: PlannedCell, options: ReproduceOptions) -> None:
        names = planned.speed[0].names
        settings = router_settings(options.overrides | options.routers, names["protocol"])
        if settings.uses_hub:
            answers = settings.published_answers_of(planned.papers_model.source)
            for_lbs = [answers] if answers else [source.hub for source in settings.lbs_sources]
            for hub_id in [*for_lbs, *(source.hub for source in settings.lps_sources)]:
                self._add("routers' data", self._data_set(hub_id))

    def _add(self, subject: str, text: str) -> None:
        self.rows[subject, text] = None

    def _model(self, model: ModelSpec) -> str:
        if model.source.startswith(BUILTIN_PREFIX):
            return "built in, and small enough for a CPU"
        folder = Path(model.source).expanduser()
        if folder.is_dir():
            size: float | None = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
            parts = [f"{folder}, so no download"]
        else:
            size = self._ask_hub(model.source, model.revision, "model").bytes
            size = size or LARGE_MODELS.get(model.source)
            parts = self._download(model.source, size, model.revision, "model")
        if size:
            parts.append(
                f"{gigabytes(size / WEIGHTS_SHARE)} of GPU memory or more for each worker "
                f"({gigabytes(size)} of weights)"
            )
        return "; ".join(parts)

    def _data(self, spec: RunSpec) -> str:
        task = spec.task
        local = getattr(task, "data", None)
        hub_id = getattr(task, "hub", None)
        if local:
            return f"{local}, so no download"
        if hub_id:
            return self._data_set(hub_id, getattr(task, "revision", None))
        if not isinstance(task, LmEval):
            return "generated, so no download"
        if GPQA.search(task.name):
            return self._data_set(GPQA_ON_THE_HUB, task.revision)
        return f"lm-eval's {task.name}, which lm-eval downloads"

    def _data_set(self, hub_id: str, revision: str | None = None) -> str:
        size = self._ask_hub(hub_id, revision, "dataset").bytes
        return "; ".join(self._download(hub_id, size, revision, "dataset"))

    def _download(
        self, hub_id: str, size: float | None, revision: str | None, kind: str
    ) -> list[str]:
        if size:
            self.downloads[hub_id] = size
            parts = [f"{hub_id}, up to {gigabytes(size)} to download"]
        else:
            parts = [f"{hub_id}, a download whose size the hub did not give"]
        repo = self._ask_hub(hub_id, revision, kind)
        if repo.gated and repo.has_access:
            parts.append("gated, and you have access")
        elif repo.gated or hub_id == GPQA_ON_THE_HUB:
            parts.append(GATED)
        return parts

    @staticmethod
    def _judge(grader: StoryGrader) -> str:
        judge = grader.judge
        if judge.backend == "transformers":
            return f"the local model {judge.model}"
        if not judge.api_key_env:
            return f"{judge.base_url}, with no key"
        state = "not set" if grader.missing() else "set"
        return f"{judge.base_url}, with a key in {judge.api_key_env}, which is {state}"


def needs_text(tables: list[PlannedTable], options: ReproduceOptions) -> str:
    needs = Needs()
    for planned in (planned for table in tables for planned in table.cells):
        needs.add_run(planned.accuracy[0])
        if planned.needs_routers and not options.is_tiny:
            needs.add_routers(planned, options)
    for paper, calibration in calibrations(options).items():
        if any(calibration.cells_in(table) for table in tables if table.paper == paper):
            needs.add_run(calibration.point(options, calibration.between[0]).resolve())
    rows = sorted(needs.rows, key=lambda row: (not row[0].startswith("model"), row[0]))
    if needs.downloads:
        total = gigabytes(sum(needs.downloads.values()))
        rows.append(("disk", f"up to {total} in HF_HOME for the downloads of known size"))
    return f"Needs, if nothing is cached yet\n{tabulate(rows)}\n"
