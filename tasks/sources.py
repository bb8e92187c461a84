"""Finds a split's rows: in a file, in a folder, or through `datasets`."""

from dataclasses import replace
from pathlib import Path

from dllm_bench.errors import DataError, first_line
from dllm_bench.full_disk import refuse_full_disk
from dllm_bench.tasks.files import (
    FORMATS,
    SUFFIXES,
    Columns,
    Record,
    numbered,
    read_file,
    to_records,
)
from dllm_bench.tasks.revisions import commit_of, revision_arguments

HUB_CURES = (
    "A gated data set needs its terms accepted on the hub, and `hf auth login`. For a machine "
    "with no network, run `dllm-bench fetch` on one that has it."
)


def read_hub(
    source: str, subset: str | None, split: str, columns: Columns, revision: str | None = None
) -> list[Record]:
    """`source` is whatever `datasets` can load: a hub id, a copy of one, or a saved data set."""
    import datasets

    try:
        if (Path(source) / "dataset_dict.json").exists():
            rows = datasets.load_from_disk(source)[split]
        else:
            pinned = revision_arguments(source, revision)
            rows = datasets.load_dataset(source, subset, split=split, **pinned)
    except Exception as error:  # datasets passes on whatever its HTTP and file libraries raise
        refuse_full_disk(error, source)
        named = f"{source} at task.revision={revision}" if revision else source
        raise DataError(
            f"Cannot load the {split} split of {named} ({first_line(error)}). "
            f"{HUB_CURES} Or pass a local copy as task.data=FOLDER_OR_FILE."
        ) from None
    records = to_records(source, numbered(rows), columns)
    commit = commit_of(rows)
    return [replace(record, revision=commit) for record in records]


def split_name(file: Path) -> str:
    return file.stem if file.suffix.lower() in FORMATS else Path(file.stem).stem


def read_local(
    data: str,
    subset: str | None,
    split: str,
    names: list[str],
    columns: Columns,
    is_main: bool,
    encoding: str | None = None,
) -> list[Record]:
    """`names` are the possible names of the split's file. A lone file is the main split."""
    path = Path(data).expanduser()
    if not path.exists():
        raise DataError(f"task.data={data} does not exist.")
    if path.is_file() and is_main:
        return read_file(path, columns, encoding)
    folder = path if path.is_dir() else path.parent
    if (folder / "dataset_dict.json").exists():
        return read_hub(str(folder), subset, split, columns)
    files = sorted(file for file in folder.iterdir() if file.name.lower().endswith(SUFFIXES))
    plain = [file for file in files if file.suffix.lower() in FORMATS]
    named = [file for name in names for file in plain + files if split_name(file) == name]
    if named:
        return read_file(named[0], columns, encoding)
    if path.is_file():
        raise DataError(
            f"task.shots needs the {split} split, as a file of that name beside {data}. "
            "Or draw shots from the other items, with task.shots_split=null."
        )
    if (folder / "README.md").exists() and any(folder.glob(f"*/{split}*")):
        return read_hub(str(folder), subset, split, columns)
    lone = plain or files
    if len(lone) == 1 and is_main and split_name(lone[0]) not in ("train", "validation"):
        return read_file(lone[0], columns, encoding)
    listed = ", ".join(file.name for file in files) or "no data files"
    raise DataError(f"{data} has no file for the {split} split (it holds {listed}). Name one.")
