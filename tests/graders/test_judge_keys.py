"""A key goes only to the service that it was configured with."""

import pytest
from mock_judge import GOOD, KEY

from dllm_bench import BenchError, load_task
from dllm_bench.config.groups import user_configs
from dllm_bench.config.sweep import resolve_runs

pytest_plugins = ["judge_fixtures"]
HOME, OTHER = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"  # only resolved, never called
GLOBAL = "# @package _global_\n"
FILES = {
    "judge/mine": f"backend: openai\nbase_url: {HOME}\napi_key_env: MY_KEY",
    "judge/moved": f"defaults: [gemini, _self_]\nbase_url: {OTHER}",
    "judge/mine_moved": f"defaults: [mine, _self_]\nbase_url: {OTHER}",
    "judge/rekeyed": "defaults: [gemini, _self_]\napi_key_env: MY_KEY",
    "experiment/moved": f"{GLOBAL}judge: {{base_url: '{OTHER}'}}",
    "experiment/keyed": f"{GLOBAL}judge: {{base_url: '{HOME}', api_key_env: MY_KEY}}",
    "protocol/moved": f"presets:\n  - set: {{judge.base_url: '{OTHER}'}}",
}


@pytest.mark.parametrize(
    ("overrides", "variable"),
    [
        ("judge.model=another", "GEMINI_API_KEY"),
        ("judge=mine", "MY_KEY"),
        ("judge=rekeyed", "MY_KEY"),
        (f"judge=mine judge.base_url={HOME}/", "MY_KEY"),
        ("+experiment=keyed", "MY_KEY"),
        (f"judge.base_url={OTHER} judge.api_key_env=NAMED", "NAMED"),
        (f"judge.base_url={HOME},{OTHER} judge.api_key_env=NAMED", "NAMED"),
        ("judge=moved judge.api_key_env=NAMED", "NAMED"),
        (f"judge.base_url={OTHER}", None),
        (f"judge=mine judge.base_url={OTHER}", None),
        (f"judge=rekeyed judge.base_url={OTHER}", None),
        ("judge=moved", None),
        ("judge=mine_moved", None),
        ("+experiment=moved", None),
        ("protocol=moved", None),
        (f"+experiment=keyed judge.base_url={OTHER}", None),
        (f"+experiment=keyed judge.base_url={OTHER},{OTHER}2", None),
    ],
)
def test_another_url_gets_no_key_until_one_is_named(tmp_path, overrides, variable):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    with user_configs(str(tmp_path)):
        specs = resolve_runs(["task=writingprompts", *overrides.split()], multirun=True)
    assert {spec.task.judge.api_key_env for spec in specs} == {variable}


def judged(**judge):
    return load_task("writingprompts", judge=judge).grade({"prompt": "A door."}, "It opened.")


def test_nothing_from_the_environment_reaches_a_judge(serve, monkeypatch):
    script, proxy = serve(GOOD), serve(GOOD)
    for name in ("GEMINI_API_KEY", "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: {KEY}")
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    judged(base_url=script.url)
    assert (len(script.headers), proxy.headers) == (1, [])
    assert KEY not in str(script.headers)


def test_a_redirect_is_not_followed(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    target = serve(GOOD)
    script = serve((307, {}, {"Location": f"{target.url}/chat/completions"}))
    with pytest.raises(BenchError, match="It redirects to"):
        judged(base_url=script.url, api_key_env="MY_KEY")
    assert (script.requests[0][0], target.requests) == (f"Bearer {KEY}", [])


def test_a_key_that_cannot_be_a_header_is_not_repeated(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\nmore")
    with pytest.raises(BenchError, match="MY_KEY holds") as error:
        judged(base_url=serve(GOOD).url, api_key_env="MY_KEY")
    assert KEY not in str(error.value)
