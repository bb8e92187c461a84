"""The commit of a hub model that is used when `model.revision` names none."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache

# A wrong pin would stop every user. So a model is listed only if we have run that commit, or if
# several independent projects have recorded it and no other is in common use.
PINNED = {
    "gsai-ml/llada-8b-instruct": "08b83a6feb34df1a6011b80c3c00c7563e963b07",
    "gsai-ml/llada-1.5": "84346fd91ba60252d260022201ad6fc5a3468fb2",
    "dream-org/dream-v0-instruct-7b": "05334cb9faaf763692dcf9d8737c642be2b2a6ae",
    "dream-org/dream-v0-base-7b": "6572adb5535263e4d1a337b56942ba48b6dee2a9",
    "huggingfacetb/smollm2-135m-instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}


def default_revision(hub_id: str) -> str | None:
    """The pin, or None for the hub's main branch.

    A machine that holds only another commit keeps that one. Its stored runs were made with it, and
    it may have no network to fetch the pin.
    """
    pin = PINNED.get(hub_id.lower())
    if pin is None:
        return None
    for revision in (pin, "main"):
        config_file = try_to_load_from_cache(hub_id, "config.json", revision=revision)
        if isinstance(config_file, str):
            return Path(config_file).parent.name
    return pin
