"""The `judge.*` options. They name the variable that holds an API key, never the key."""

import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from dllm_bench.options import Options


class JudgeSettings(Options):
    backend: Literal["openai", "transformers"]
    model: str | None = None  # an endpoint that serves one model needs no name
    base_url: str | None = None
    api_key_env: str | None = None
    device: str = "auto"
    max_tokens: int = Field(256, ge=1)
    concurrency: int = Field(8, ge=1)
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    cache_dir: str | None = None

    @property
    def is_on_this_machine(self) -> bool:
        host = urlsplit(self.base_url or "").hostname or ""
        return re.fullmatch(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1", host) is not None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        # Checked here, where the error does not repeat the value.
        if self.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the NAME of an environment variable, not a key")
        url = urlsplit(self.base_url or "")
        if url.username or url.password or url.query:
            raise ValueError("base_url must hold no credentials or query; use api_key_env")
        if self.backend == "openai" and not (url.scheme in ("http", "https") and url.hostname):
            raise ValueError("base_url should look like http://127.0.0.1:8000/v1")
        url.port  # noqa: B018  # raises if it is not a number
        if self.backend == "transformers" and not self.model:
            raise ValueError("a local judge needs judge.model")
        return self
