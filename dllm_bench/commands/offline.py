"""Switches Hugging Face's libraries to their caches when the hub cannot be reached."""

import logging
import os
import sys
from contextlib import suppress
from functools import cache

import huggingface_hub  # its HTTP client is imported only on first use
from huggingface_hub import constants

logger = logging.getLogger(__name__)
PATIENCE_SECONDS = 5
CACHE_LOGGERS = ("datasets.load", "datasets.packaged_modules.cache.cache")


def use_cache_if_hub_is_unreachable() -> None:
    """Otherwise the libraries wait and retry for each file before they use their cached copy.

    The hub is tried once, just before the first request to it. So a command that needs nothing
    from the hub makes no request.
    """
    for name in CACHE_LOGGERS:
        logging.getLogger(name).addFilter(is_news)
    if not constants.HF_HUB_OFFLINE:
        hooks = huggingface_hub.get_session().event_hooks["request"]
        if before_request not in hooks:
            hooks.insert(0, before_request)  # ahead of the hook that enforces offline mode


def is_news(record: logging.LogRecord) -> bool:
    """Offline, `datasets` would say twice for every split that it uses its cached copy."""
    return not (constants.HF_HUB_OFFLINE and "the latest cached" in record.getMessage())


def before_request(_: object) -> None:
    probe_hub()


@cache
def probe_hub() -> None:
    from huggingface_hub.utils import httpx

    # A second client, because a request through the library's own would come back here.
    with suppress(httpx.TransportError), httpx.Client(timeout=PATIENCE_SECONDS) as client:
        if client.head(constants.ENDPOINT).status_code < 500:
            return
    logger.warning("%s cannot be reached, so only cached files are used.", constants.ENDPOINT)
    os.environ["HF_HUB_OFFLINE"] = "1"  # for the workers
    constants.HF_HUB_OFFLINE = True
    config = sys.modules.get("datasets.config")  # which copies the setting when imported
    if config:
        vars(config).update(HF_HUB_OFFLINE=True, HF_DATASETS_OFFLINE=True)
