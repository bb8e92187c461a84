"""`dllm-bench list`."""

from tabulate import tabulate

from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import names_in
from dllm_bench.config.pairs import decoder_class, models_of
from dllm_bench.metrics.definitions import MEASURES


def model_table() -> str:
    rows = []
    for name in names_in("model"):
        config = group_config("model", name)
        rows.append((name, config.get("kind"), config["source"]))
    return tabulate(rows, headers=["model", "kind", "source"])


def decoder_table() -> str:
    """A decoder has a row for each kind of model that it runs on."""
    rows = []
    for name in names_in("decoder"):
        decoder = decoder_class(name)
        for kind in decoder.model_kinds:
            options = ", ".join(sorted(decoder.options_for(kind)))
            models = ", ".join(models_of((kind,)))
            rows.append((name, options, models))
    return tabulate(rows, headers=["decoder", "options", "models"], maxcolwidths=[None, 50, 36])


def measure_table() -> str:
    rows = [(measure.column, measure.meaning) for measure in MEASURES.values()]
    return tabulate(rows, headers=["measure", "meaning"], maxcolwidths=[None, 74])


def list() -> int:
    print(model_table(), end="\n\n")
    print(decoder_table(), end="\n\n")
    print(measure_table(), end="\n\n")
    for group in ("task", "suite", "protocol", "judge", "routers", "paper", "experiment"):
        print(f"{group}: {', '.join(names_in(group))}")
    return 0
