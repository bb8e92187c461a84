"""What the hub says of a repository before anything is downloaded, for a dry run."""

from dataclasses import dataclass
from fnmatch import fnmatch

from huggingface_hub import HfApi
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils import httpx

from dllm_bench.models.sources.pins import default_revision

FETCHED_FILES = {"model": "*.safetensors", "dataset": "*"}
PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class HubRepo:
    """Each is None if the hub did not say."""

    bytes: int | None = None  # of a model's weights, or of all of a data set's subsets
    gated: bool | None = None
    has_access: bool | None = None  # with this user's token


def download_size(source: str, revision: str | None = None, repo_type: str = "model") -> HubRepo:
    """Nothing is known if the hub is out of reach, or if `source` is not one of its ids."""
    hub = HfApi()
    describe = hub.model_info if repo_type == "model" else hub.dataset_info
    try:
        info = describe(
            source,
            revision=revision or default_revision(source),
            files_metadata=True,
            timeout=PATIENCE_SECONDS,
        )
        files = [f for f in info.siblings or [] if fnmatch(f.rfilename, FETCHED_FILES[repo_type])]
        size = sum(file.size or 0 for file in files)
        gated = bool(info.gated)
        return HubRepo(size, gated, not gated or has_access(hub, source, repo_type))
    except (httpx.HTTPError, ConnectionError, HFValidationError):
        return HubRepo()


def has_access(hub: HfApi, source: str, repo_type: str) -> bool:
    try:
        hub.auth_check(source, repo_type=repo_type)
    except GatedRepoError:
        return False
    return True
