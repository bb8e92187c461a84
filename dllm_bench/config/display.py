"""The `label` and `colour` by which a decoder's file says how reports show it."""

from typing import Any

from dllm_bench.errors import ConfigError
from dllm_bench.options import Options

DISPLAY_KEYS = ("label", "colour")
MAX_LABEL_LENGTH = 60


def checked_label(label: Any) -> str:
    is_one_line = isinstance(label, str) and label.strip() and label.isprintable()
    if not is_one_line or len(label) > MAX_LABEL_LENGTH:
        raise ConfigError(
            f"`label` must be one line of text, of at most {MAX_LABEL_LENGTH} characters, and not "
            f"{label!r}. Put it in quotes."
        )
    return label.strip()


def checked_colour(colour: Any) -> str:
    """As #rrggbb, which figures and pages both understand."""
    from matplotlib.colors import is_color_like, to_hex  # a slow import

    if not (isinstance(colour, str) and is_color_like(colour)) or colour.lower() == "none":
        raise ConfigError(
            f'`colour` must be a name such as teal, or a code such as "#1b9e77", and not '
            f"{colour!r}. A code needs its quotes, because YAML reads # as the start of a comment."
        )
    return to_hex(colour)


def display_of(name: str, config: dict[str, Any], decoder: type[Options]) -> dict[str, str]:
    """A decoder's own option that is called `label` or `colour` stays an option."""
    checks = {"label": checked_label, "colour": checked_colour}
    keys = [key for key in DISPLAY_KEYS if key in config and key not in decoder.model_fields]
    try:
        return {key: checks[key](config[key]) for key in keys}
    except ConfigError as error:
        raise ConfigError(f"In decoder/{name}.yaml: {error}") from None
