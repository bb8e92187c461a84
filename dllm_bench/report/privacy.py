"""Says whose questions and answers must stay out of whatever is meant for publishing."""

from pathlib import PurePath
from typing import Any

WITHHELD = "This task's questions and answers may not be published, so they are left out."
# GPQA's terms forbid publishing its questions. A run is recognised by this name whatever its
# options say, because GPQA also comes as an lm-eval task, as a hub id and as a user's own file.
RESTRICTED_NAME = "gpqa"
RESTRICTED_GROUPS = ("leaderboard",)  # lm-eval's groups that hold GPQA under another name


def may_publish(manifest: dict[str, Any]) -> bool:
    """Whether a run's prompts and answers may leave its folder. Its numbers always may."""
    return may_publish_task(manifest["names"]["task"], manifest["config"]["task"])


def may_publish_task(name: str, options: dict[str, Any]) -> bool:
    if not options.get("publishable", True) or options.get("name") in RESTRICTED_GROUPS:
        return False
    file_and_folder = PurePath(options.get("data") or "").parts[-2:]
    names = [name, options.get("name"), options.get("hub"), options.get("subset"), *file_and_folder]
    return not any(RESTRICTED_NAME in str(each).lower() for each in names)
