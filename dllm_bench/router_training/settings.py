"""The `routers.*` config keys: what routers are trained on, and for how long."""

from pydantic import Field

from dllm_bench.config.building import build
from dllm_bench.config.compose import group_config
from dllm_bench.config.values import Values, interpolate, section
from dllm_bench.options import Options
from dllm_bench.store.migration import LACKED_ROUTER_KEYS

# dParallel (arXiv 2509.26488) has published each model's answers to questions from these sources.
ANSWERED_SOURCES = {"openai/gsm8k", "horseee/MixChain-Z-PRM12K", "AI-MO/NuminaMath-CoT"}
PUBLISHED_ANSWERS = {
    "GSAI-ML/LLaDA-8B-Instruct": "Zigeng/dParallel_LLaDA_Distill_Data",
    "GSAI-ML/LLaDA-1.5": "Zigeng/dParallel_LLaDA_Distill_Data",  # it is tuned from the one above
    "Dream-org/Dream-v0-Instruct-7B": "Zigeng/dParallel_Dream_Distill_Data",
}


class HubSource(Options):
    hub: str
    subset: str | None = None
    column: str
    revision: str | None = None  # None: the hub's main


class RouterSettings(Options):
    data: str | None = None  # a file, or a folder with a train split; replaces the sources
    allow_unchecked_data: bool = False  # train on `data` if the test sets cannot be loaded
    tasks: list[str] = Field(default_factory=list)  # generated tasks, each at its own length
    lbs_sources: list[HubSource]
    lps_sources: list[HubSource]
    published_answers: bool = True  # train LBS on them, for a model that has some
    block_length: int = Field(ge=1)
    chunk: int = Field(ge=1)  # the prompts that are processed and saved together

    lbs_prompts: int = Field(ge=10)
    lbs_masks: int = Field(ge=1)  # examples made from each answer
    lbs_epochs: int = Field(ge=1)
    lbs_batch_size: int = Field(ge=1)
    lbs_learning_rate: float = Field(gt=0)
    lbs_warm_up_steps: int = Field(200, ge=0)  # 0: the paper's loss from the first step

    lps_prompts: int = Field(ge=10)
    lps_epochs: int = Field(ge=1)
    lps_patience: int = Field(ge=1)
    lps_batch_size: int = Field(ge=1)
    lps_learning_rate: float = Field(gt=0)
    false_positive_rate: float = Field(gt=0, lt=1)

    filter_epochs: int = Field(ge=1)
    filter_patience: int = Field(ge=1)
    filter_batch_size: int = Field(ge=1)
    filter_learning_rate: float = Field(gt=0)

    @property
    def uses_hub(self) -> bool:
        return not (self.data or self.tasks)

    @property
    def shares_prompts(self) -> bool:
        return not self.uses_hub or self.lbs_sources == self.lps_sources

    def published_answers_of(self, model_id: str) -> str | None:
        """The hub data set that replaces `lbs_sources` for this model, if there is one."""
        are_answered = {source.hub for source in self.lbs_sources} == ANSWERED_SOURCES
        is_wanted = self.published_answers and self.uses_hub and are_answered
        return PUBLISHED_ANSWERS.get(model_id) if is_wanted else None

    def identity(self) -> Values:
        at_default = LACKED_ROUTER_KEYS - self.model_dump(exclude_defaults=True).keys()
        values = self.model_dump(exclude={"data", "allow_unchecked_data", *at_default})
        for source in values["lbs_sources"] + values["lps_sources"]:
            if source["revision"] is None:
                del source["revision"]
        return values


def router_settings(values: Values, protocol: str) -> RouterSettings:
    """From `routers` and `routers.*` among `values`. The others serve for interpolation."""
    given = {key: value for key, value in values.items() if key.startswith("routers.")}
    others = {key: value for key, value in values.items() if key.partition(".")[0] != "routers"}
    preset = str(values.get("routers") or ("tiny" if protocol == "tiny" else "paper"))
    changes = section(interpolate(given, others), "routers")
    return build("routers", group_config("routers", preset), RouterSettings, changes)
