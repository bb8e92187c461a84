"""Keeps a judge's key with the service that it was configured with."""

from collections.abc import Iterable

from dllm_bench.config.values import Values

KEY = "judge.api_key_env"
URL = "judge.base_url"


def same_url(first: object, second: object) -> bool:
    return str(first).rstrip("/") == str(second).rstrip("/")


def withheld_key(layers: Iterable[Values]) -> Values:
    """The value that turns the key off if a layer changes the URL after the key was named.

    A layer is what one file, or the command line, sets. Each overrides those before it.
    """
    url = keys_url = variable = None
    for layer in layers:
        url = layer.get(URL, url)
        if KEY in layer:
            variable = layer[KEY]
            keys_url = url
    return {KEY: None} if variable and not same_url(url, keys_url) else {}
