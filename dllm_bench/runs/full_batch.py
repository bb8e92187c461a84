"""Keeps a batch full to a run's last item, as a busy server's is."""

from collections.abc import Sequence

from dllm_bench.engine.loop import Engine, Finished
from dllm_bench.engine.results import Prompt
from dllm_bench.errors import DecodeError
from dllm_bench.models.card import ModelCard


class TooLargeError(DecodeError):
    """A batch size or a length that does not fit. In a sweep over sizes, that is a result."""


def check_context(card: ModelCard, prompt: Prompt, gen_length: int) -> None:
    if len(prompt.token_ids) + gen_length > card.context_length:
        raise TooLargeError(
            f"A prompt and {gen_length} more tokens exceed the model's context of "
            f"{card.context_length}."
        )


class Fillers:
    """Repeats prompts in the places that the run has no item left for, and drops their answers."""

    def __init__(self) -> None:
        self._prompts: dict[str, Prompt] = {}  # all that the run has had
        self._running: set[str] = set()
        self._made = 0

    def advance(self, engine: Engine, running: Sequence[Prompt], size: int) -> list[Finished]:
        """Works until some of the `running` prompts, which the engine has, have ended."""
        self._prompts |= {prompt.id: prompt for prompt in running}
        finished: list[Finished] = []
        while not finished and not engine.fallbacks:
            for _ in range(size - len(running) - len(self._running)):
                engine.add(self._next_filler())
            ended = engine.advance()
            finished = [each for each in ended if each[0].id not in self._running]
            self._running -= {prompt.id for prompt, _ in ended}
        if engine.fallbacks:  # it has made its batch smaller, which would measure another size
            error = TooLargeError(f"A batch of {size} ran out of memory.")
            finished = [(prompt, error) for prompt in running]
        if len(finished) == len(running) and (self._running or engine.fallbacks):
            engine.drop_all()
            self._running.clear()
        return finished

    def _next_filler(self) -> Prompt:
        prompts = list(self._prompts.values())
        repeated = prompts[self._made % len(prompts)]
        self._made += 1
        filler = Prompt(f"filler {self._made} after {repeated.id}", repeated.token_ids)
        self._running.add(filler.id)
        return filler
