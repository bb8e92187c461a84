"""Where things are kept between runs."""

import os
from pathlib import Path


def user_cache() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home) / "dllm-bench"
