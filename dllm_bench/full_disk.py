"""Tells a download that filled the disk from one that lost its connection."""

import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dllm_bench.errors import StorageError, first_line

# Libraries in Rust and C++ pass the system's error on as text, and `datasets` has its own check.
FULL_DISK_TEXTS = ("no space left on device", "disk quota exceeded", "not enough disk space")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each error that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return any(text in str(error).lower() for text in FULL_DISK_TEXTS)


def describe_disk(path: Path) -> str:
    """The mount point and free space of the disk that holds `path`, which need not exist yet."""
    path = path.expanduser().resolve()
    mount = next(folder for folder in (path, *path.parents) if os.path.ismount(folder))
    return (
        f"the disk mounted at {mount}, which has {shutil.disk_usage(mount).free / 1e9:.1f} GB free"
    )


def refuse_full_disk(error: BaseException, what: str) -> None:
    """Raises a StorageError if the download of `what` failed with `error` for lack of space."""
    from huggingface_hub import constants

    cause = next(filter(is_full_disk, causes(error)), None)
    if cause is None:
        return
    written = getattr(cause, "filename", None) or constants.HF_HUB_CACHE
    raise StorageError(
        f"Cannot download {what}, because the disk or your quota on it is full "
        f"({first_line(cause)}). It was written to {describe_disk(Path(os.fsdecode(written)))}. "
        f"Free some space, or set HF_HOME (it is {constants.HF_HOME}) to a folder on a larger disk."
    ) from None
