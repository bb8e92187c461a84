"""Loading by hub id, against a hub of our own on loopback."""

import json
import shutil
import socket

import pytest
from checkpoints import stored_weights, write_adapter, write_checkpoint
from commandline import in_subprocess
from huggingface_hub import RepoFile
from huggingface_hub.utils import filter_repo_objects
from mock_hub import COMMIT, describe, hub_of
from safetensors.torch import save_file
from servers import serving

from dllm_bench.hashing import digest
from dllm_bench.models.loading import ModelLoader, is_same_model
from dllm_bench.models.sources import file_hashes, files
from dllm_bench.models.spec import ModelSpec

LATER = "1a7e" + "0" * 36


@pytest.fixture
def run_against(tmp_path):
    def run(endpoint, *overrides):
        return in_subprocess(
            *("run", "limit=1", "gen_length=8", "workers=1", f"output_dir={tmp_path}/runs"),
            *overrides,
            HF_ENDPOINT=endpoint,
            HF_HOME=str(tmp_path / "home"),
            HF_HUB_OFFLINE="0",
            HF_HUB_DISABLE_XET="1",
        )

    return run


def test_a_hub_id_fetches_shards_and_no_code(tmp_path, run_against):
    folder, fetched = write_checkpoint(tmp_path / "remote", "dream"), set()
    (folder / "modeling_dream.py").write_text("raise SystemExit(1)")
    with serving(hub_of({"lab/m": folder}, fetched)) as endpoint:
        done = run_against(endpoint, "model=dream_7b_instruct", "model.source=lab/m")
    assert done.returncode == 0, done.stderr
    assert {"lab/m/model-0.safetensors", "lab/m/model-1.safetensors"} < fetched
    assert "lab/m/modeling_dream.py" not in fetched
    [manifest] = (tmp_path / "runs").glob("*/run.json")
    assert json.loads(manifest.read_text())["model_revision"] == COMMIT


def test_an_unreachable_hub_gets_a_short_message(run_against):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        port = bound_but_deaf.getsockname()[1]
        done = run_against(f"http://127.0.0.1:{port}", "model=llada_8b_instruct")
    assert done.returncode == 1
    assert "Cannot fetch GSAI-ML/LLaDA-8B-Instruct" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def repos(tmp_path, monkeypatch):
    """The hub id lab/NAME stands for this folder's NAME, without the cost of a new process."""
    root = tmp_path / "lab"
    root.mkdir()

    def listing(hub_id, revision):
        return [RepoFile(**describe(path)) for path in (tmp_path / hub_id).iterdir()]

    def fetch(hub_id, revision, allow_patterns):
        head = tmp_path / hub_id / "HEAD"
        commit = revision or (head.read_text() if head.exists() else COMMIT)
        snapshot = tmp_path / "snapshots" / hub_id / commit
        snapshot.mkdir(parents=True, exist_ok=True)
        names = [file.path for file in listing(hub_id, revision)]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            if not (snapshot / name).exists():
                shutil.copy(tmp_path / hub_id / name, snapshot)
        return snapshot

    monkeypatch.setattr(files, "list_repo_tree", listing)
    monkeypatch.setattr(files, "snapshot_download", fetch)
    return root


def loader_of(source, **options):
    return ModelLoader(ModelSpec(source=str(source), device="cpu", kernels="plain", **options))


@pytest.mark.parametrize("adapter_is_on_the_hub", [True, False])
def test_an_adapter_finds_its_base_on_the_hub(repos, adapter_is_on_the_hub):
    base = write_checkpoint(repos / "base", "llada")
    write_adapter(repos / "tuned", base)
    expected = loader_of(repos / "tuned").load().logits([5, 6])
    write_adapter(repos / "tuned", base, base_model_name_or_path="lab/base")
    loader = loader_of("lab/tuned" if adapter_is_on_the_hub else repos / "tuned")
    assert not list(loader.checkpoint.weights.folder.glob("*.safetensors"))
    assert loader.checkpoint.revision != loader_of(base).checkpoint.revision
    assert loader.load().logits([5, 6]).equal(expected)
    as_a_worker_does = loader_of(loader.spec.source, revision=loader.checkpoint.commit)
    assert as_a_worker_does.fingerprint == loader.fingerprint


def test_a_single_file_on_the_hub_comes_before_the_index(repos):
    folder = write_checkpoint(repos / "m", "llada")
    before = loader_of("lab/m").checkpoint.revision
    newer = {name: weight / 2 for name, weight in stored_weights(folder).items()}
    save_file(newer, folder / "model.safetensors")
    (folder / "HEAD").write_text(LATER)
    checkpoint = loader_of("lab/m").checkpoint
    assert checkpoint.revision != before
    assert [path.name for path in checkpoint.shards()] == ["model.safetensors"]


def test_a_tokenizer_comes_from_the_hub_without_its_weights(repos, tmp_path):
    folder = write_checkpoint(repos / "m", "llada")
    by_id, by_folder = (loader_of(folder, tokenizer=name) for name in ("lab/m", str(folder)))
    assert by_id.extra_conditions == by_folder.extra_conditions != {}
    assert not list((tmp_path / "snapshots").rglob("*.safetensors"))


class TestIdentityByContent:
    RUN = ("limit=1", "gen_length=8", "decoder=vanilla")

    @pytest.fixture
    def folder(self, repos):
        return write_checkpoint(repos / "m", "llada")

    def run(self, bench, *overrides):
        bench.run(*self.RUN, *overrides)
        return {file: file.read_bytes() for file in bench.root.glob("*/samples.jsonl")}

    def as_released(self, bench, revision):
        """Rewrite the one stored run as the first release would have stored it."""
        [file] = bench.root.glob("*/run.json")
        manifest = json.loads(file.read_text())
        del manifest["model_content"]
        manifest["identity"]["conditions"]["model_revision"] = revision
        file.write_text(json.dumps(manifest))
        name = file.parent.name[:-12] + digest(manifest["identity"])[:12]
        samples = file.parent.rename(bench.root / name) / "samples.jsonl"
        return {samples: samples.read_bytes()}

    def test_the_hub_and_a_copy_agree_before_any_weights_are_fetched(self, folder, tmp_path):
        assert loader_of("lab/m").fingerprint == loader_of(folder).fingerprint
        assert is_same_model(loader_of(folder), ModelSpec(source="lab/m"))
        assert not list((tmp_path / "snapshots").rglob("*.safetensors"))

    @pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model-1.safetensors"])
    def test_any_change_to_the_model_is_another_model(self, folder, tmp_path, name):
        copy = shutil.copytree(folder, tmp_path / "copy")
        content = (copy / name).read_bytes()
        changed = content + b" " if name.endswith("json") else content[:-2] + b"\1\1"
        (copy / name).write_bytes(changed)
        assert not is_same_model(loader_of(copy), ModelSpec(source="lab/m"))

    def test_a_new_commit_a_pin_and_a_copy_all_resume(self, bench, folder):
        first = self.run(bench, "model=lab/m")
        (folder / "README.md").write_text("Now with a licence.")
        (folder / "HEAD").write_text(LATER)
        assert self.run(bench, "model=lab/m") == first
        assert self.run(bench, "model=lab/m", f"model.revision={COMMIT}") == first
        assert self.run(bench, f"model={folder}") == first

    @pytest.mark.parametrize("moved_to", ["a later commit", "a copy", "a damaged run.json"])
    def test_a_released_run_resumes_and_pairs_with_new_ones(self, bench, folder, moved_to):
        self.run(bench, "model=lab/m")
        released = self.as_released(bench, COMMIT)
        (folder / "HEAD").write_text(LATER)
        if moved_to == "a damaged run.json":
            next(iter(released)).with_name("run.json").write_text("{")
        model = f"model={folder if moved_to == 'a copy' else 'lab/m'}"
        assert self.run(bench, model) == released
        assert len(self.run(bench, model, "decoder=fast_dllm")) == 2
        stored = [json.loads(file.read_text()) for file in bench.root.glob("*/run.json")]
        assert stored[0]["identity"]["conditions"] == stored[1]["identity"]["conditions"]

    def test_a_released_run_of_other_weights_is_not_resumed(self, bench, folder):
        self.run(bench, "model=lab/m")
        self.as_released(bench, COMMIT)
        shard = folder / "model-1.safetensors"
        shard.write_bytes(shard.read_bytes()[:-2] + b"\1\1")
        (folder / "HEAD").write_text(LATER)
        assert len(self.run(bench, "model=lab/m")) == 2

    def test_a_large_file_is_read_once_until_it_changes(self, tmp_path, monkeypatch):
        monkeypatch.setattr(file_hashes, "LARGE_BYTES", 1)
        (file := tmp_path / "weights").write_bytes(b"one")
        hashes = iter(["first", "second"])
        assert [file_hashes.hash_once("x", [file], hashes.__next__) for _ in "ab"] == ["first"] * 2
        file.write_bytes(b"other")
        assert file_hashes.hash_once("x", [file], hashes.__next__) == "second"
