"""One decoder's name for several algorithms, of which the model's kind chooses one."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import create_model, model_validator

from dllm_bench.engine.decoder import BaseDecoder

if TYPE_CHECKING:
    from dllm_bench.models.card import ModelCard


class ByKind(BaseDecoder):
    """It only holds the options of all its algorithms, until the model is known."""

    algorithms: ClassVar[dict[str, type[BaseDecoder]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if hasattr(cls, "decode") or hasattr(cls, "decode_blocks"):
            names = dict.fromkeys(algorithm.__name__ for algorithm in cls.algorithms.values())
            raise TypeError(f"{cls.__name__} must subclass one algorithm: {' or '.join(names)}")

    @classmethod
    def options_for(cls, kind: str | None) -> set[str]:
        if kind not in cls.algorithms:
            return set(cls.model_fields)
        return cls.algorithms[kind].options_for(kind)

    def for_model(self, card: "ModelCard") -> BaseDecoder:
        return self._as(self.algorithms[card.kind]).for_model(card)

    def check_length(self, gen_length: int) -> None:
        for algorithm in self.algorithms.values():
            self._as(algorithm).check_length(gen_length)

    @model_validator(mode="after")
    def _every_algorithm_accepts_its_options(self) -> Self:
        for algorithm in self.algorithms.values():
            self._as(algorithm)
        return self

    def _as(self, algorithm: type[BaseDecoder]) -> BaseDecoder:
        return algorithm(**{option: getattr(self, option) for option in algorithm.model_fields})


def by_kind(**algorithms: type[BaseDecoder]) -> Any:
    """The base class of a decoder that is each of these classes on the kind that names it."""
    options: dict[str, Any] = {}
    for algorithm in algorithms.values():
        for option, field in algorithm.model_fields.items():
            options[option] = (field.annotation, field)
    base = create_model("Algorithms", __base__=ByKind, **options)
    base.algorithms = algorithms
    base.model_kinds = tuple(algorithms)
    return base
