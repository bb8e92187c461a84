"""dllm-bench's default sweeper. Every Hydra application imports this file, so it stays light."""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class GridSweeper(Sweeper):
    """Hands the whole sweep to the application, in place of one point at a time."""

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self._params = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context = hydra_context
        self.config = config
        self._application = task_function

    def sweep(self, arguments: list[str]) -> None:
        self._application.sweep(self.hydra_context, self.config, self._params, arguments)
