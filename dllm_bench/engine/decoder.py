"""A decoder decides which positions to predict and which to commit; the engine computes."""

from abc import abstractmethod
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from pydantic import Field, model_validator

from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.masked.request import Request
from dllm_bench.engine.uniform.canvas import BlockCanvas, BlockPrediction, Denoising
from dllm_bench.options import Options

if TYPE_CHECKING:
    from dllm_bench.models.card import ModelCard
    from dllm_bench.models.model import MaskedModel

Decoding = Generator[Request, Prediction, None]  # `predict_each` gets a list as its reply
BlockDecoding = Generator[Denoising, list[BlockPrediction], None]
FROM_CHECKPOINT: Any = None  # the default of an option that the model fills in


class Router(Protocol):
    @property
    def content_hash(self) -> str: ...


class BaseDecoder(Options):
    model_kinds: ClassVar[tuple[str, ...]] = ()
    kinds_reason: ClassVar[str] = ""  # what it needs that other kinds lack, as in "its shadows"
    stops_at_eos: ClassVar[bool] = False  # whether it does so whatever `stop_at_eos` says
    version: ClassVar[int] = 1  # raise it when a change alters answers or counts
    max_seconds_between_passes: ClassVar[float] = 30  # of CPU time, before it counts as stuck
    # These say where routers are; a run is identified by the routers themselves.
    location_options: ClassVar[frozenset[str]] = frozenset({"routers"})

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(
                f"self.{name} cannot be set, since one decoder object serves every item. An "
                "item's state belongs in the local variables of its decode method"
            )
        super().__setattr__(name, value)

    @model_validator(mode="before")
    @classmethod
    def _null_leaves_it_to_the_checkpoint(cls, values: dict[str, Any]) -> dict[str, Any]:
        fields = cls.model_fields
        open_options = {option for option in fields if fields[option].default is FROM_CHECKPOINT}
        return {k: v for k, v in values.items() if v is not None or k not in open_options}

    @classmethod
    def options_for(cls, kind: str | None) -> set[str]:
        """The options that apply to this kind of model, or all of them if the kind is unknown."""
        return set(cls.model_fields)

    def for_model(self, card: "ModelCard") -> "BaseDecoder":
        """The algorithm that runs on this model, with the options that identify its run."""
        return self

    def check_length(self, gen_length: int) -> None:
        """Raise a ConfigError if the options cannot fill a canvas of this length."""

    def find_routers(self, card: "ModelCard", gen_length: int) -> Mapping[str, Router]:
        """The trained routers that the decoder needs. Raises if one is missing or does not fit."""
        return {}

    def max_idle_passes(self, gen_length: int) -> int:
        """How many passes in a row may leave no fewer positions open before the engine gives up."""
        return gen_length


class Decoder(BaseDecoder):
    """For masked and block-causal models.

    Options are annotated attributes, and an item's state lives in `decode`.
    """

    model_kinds: ClassVar[tuple[str, ...]] = ("masked", "block_causal")
    revises: ClassVar[bool] = False  # whether it remasks or replaces committed tokens

    # The engine applies these, so that they work with every decoder.
    temperature: float = Field(0.0, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    end_tokens: Literal["keep", "ban", "last"] = "keep"

    @abstractmethod
    def decode(self, canvas: Canvas) -> Decoding:
        """Yield `canvas.predict(...)` and commit from the reply, until no mask is left."""

    @property
    def needs_cache(self) -> bool:
        return False

    def bound_to(self, model: "MaskedModel", gen_length: int) -> Self:
        """The decoder as it runs on this model, with any routers loaded."""
        return self


class BlockDecoder(BaseDecoder):
    """For uniform-state models, which denoise a block at a time."""

    model_kinds: ClassVar[tuple[str, ...]] = ("uniform",)

    if TYPE_CHECKING:
        canvas_length: int = 0

    @abstractmethod
    def decode_blocks(self, canvas: BlockCanvas) -> BlockDecoding:
        """Yield `canvas.denoise(...)` and commit finished blocks, until the canvas is full."""

    @abstractmethod
    def with_sampler(self, checkpoint: dict[str, float]) -> Self:
        """A copy in which the checkpoint's settings fill the options that are unset."""

    @abstractmethod
    def check_blocks(self, gen_length: int) -> None:
        """Raise a ConfigError if the options cannot fill a canvas of this length."""
