"""The built-in models are toys, and whatever shows their figures says so."""

TOY = "A toy model's figures say little about real models."


def is_toy(source: str) -> bool:
    return source.startswith("builtin:")
