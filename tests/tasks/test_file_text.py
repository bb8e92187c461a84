"""Encodings and compression."""

import bz2
import gzip
import lzma
import zipfile
from functools import partial

import pyarrow
import pytest

from dllm_bench import BenchError, load_task
from dllm_bench.tasks.files import stream_file

RUSSIAN = "question,answer\nТри плюс четыре?,7\n"
JSONL = '{"question": "Déjà trois?", "answer": 3}\n'


def select(path, raw, **options):
    path.write_bytes(raw)
    return load_task("custom", data=path, **options).select()


def streamed(path):
    return [record.values["question"] for record in stream_file(path, (("question",),))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_a_warning(tmp_path, caplog, encoding):
    [item] = select(tmp_path / "a.csv", RUSSIAN.encode(encoding)).items
    assert (item.prompt, caplog.text) == ("Три плюс четыре?", "")


@pytest.mark.parametrize(
    "raw", [RUSSIAN.encode("cp1251"), "question,answer\né".encode() + b"\xe9,1"]
)
def test_text_that_windows_1252_garbles_is_refused(tmp_path, raw):
    with pytest.raises(BenchError, match=r"windows-1252.*line 2.*task\.encoding="):
        select(tmp_path / "a.csv", raw)


def test_other_text_gets_a_warning(tmp_path, caplog):
    select(tmp_path / "a.csv", "question,answer\nGröße?,1".encode("cp1252"))
    assert all(each in caplog.text for each in ("windows-1252", "line 2", "task.encoding="))


def test_a_named_encoding_is_used_and_is_no_part_of_a_runs_identity(tmp_path, caplog):
    named = select(tmp_path / "a.csv", RUSSIAN.encode("cp1251"), encoding="cp1251")
    assert (named, caplog.text) == (select(tmp_path / "b.csv", RUSSIAN.encode()), "")
    settings = [load_task("custom", encoding=each).prompt_settings() for each in ("cp1251", None)]
    assert settings[0] == settings[1]


@pytest.mark.parametrize(
    ("saved", "named", "message"),
    [
        ("cp1251", "utf-8", r"line 2: not valid utf-8.*task\.encoding=utf-8"),
        ("utf-16", "latin-1", r"null characters.*task\.encoding=latin-1"),
        ("utf-8", "utf-16", r"task\.encoding=utf-16"),
        ("utf-8", "klingon", r"task\.encoding='klingon'.*no known text encoding"),
        ("utf-8", "base64", "no known text encoding"),
    ],
)
def test_an_encoding_that_is_unknown_or_does_not_fit(tmp_path, saved, named, message):
    with pytest.raises(BenchError, match=message):
        select(tmp_path / "a.csv", RUSSIAN.encode(saved), encoding=named)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_stream_is_read_in_any_form_of_unicode(tmp_path, encoding):
    (tmp_path / "a.jsonl").write_bytes((JSONL * 3).encode(encoding))
    assert streamed(tmp_path / "a.jsonl") == ["Déjà trois?"] * 3


def test_a_stream_that_is_not_unicode_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(JSONL.encode("cp1252"))
    with pytest.raises(BenchError, match=r"not valid utf-8 text\. Save it as UTF-8"):
        streamed(tmp_path / "a.jsonl")


def test_a_name_is_no_pattern_or_address(tmp_path):
    assert select(tmp_path / "set[1]::a*.jsonl.GZ", gzip.compress(JSONL.encode())).items


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", partial(pyarrow.compress, codec="zstd", asbytes=True)),
        ("lz4", partial(pyarrow.compress, codec="lz4", asbytes=True)),
    ],
)
def test_compressed_files(tmp_path, suffix, compress):
    path, raw = tmp_path / f"test.jsonl.{suffix}", compress(JSONL.encode())
    plain = select(tmp_path / "other.jsonl", JSONL.encode())
    assert select(path, raw) == plain
    (tmp_path / "other.jsonl").write_text("not the test split")
    assert load_task("custom", data=tmp_path).select() == plain
    assert streamed(path) == ["Déjà trois?"]
    with pytest.raises(BenchError, match=r"Cannot read .*test\.jsonl"):
        select(path, raw[:-12])


def test_a_zip_archive_holds_one_file(tmp_path):
    task = load_task("custom", data=tmp_path / "a.zip")
    with zipfile.ZipFile(task.data, "w") as archive:
        archive.writestr("items.csv", RUSSIAN)
        archive.writestr("__MACOSX/._items.csv", "")
    assert task.select() == select(tmp_path / "a.csv", RUSSIAN.encode())
    with zipfile.ZipFile(task.data, "a") as archive:
        archive.writestr("more.csv", RUSSIAN)
    with pytest.raises(BenchError, match="holds 2 files"):
        task.select()
