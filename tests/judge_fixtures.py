"""Fixtures for the tests of the judge, which name this module in `pytest_plugins`."""

from contextlib import ExitStack

import pytest
from commandline import write_jsonl
from mock_judge import Clock, Script
from servers import serving

from dllm_bench.graders import judge_pace
from dllm_bench.graders.judge_backends import shared_endpoint
from dllm_bench.graders.story import check_judge
from dllm_bench.runs import judging


@pytest.fixture
def clock(monkeypatch):
    """The judge's waits take no time, and its threads run in this process, where they see that."""
    clock = Clock()
    monkeypatch.setattr(judge_pace, "monotonic", clock)
    monkeypatch.setattr(judge_pace, "sleep", clock.sleep)
    monkeypatch.setattr(judging, "JudgeProcess", judging.JudgeQueue)
    return clock


@pytest.fixture
def serve(monkeypatch):
    """Starts a judge with these replies. No key is set."""
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    check_judge.cache_clear()  # a port may be used again
    shared_endpoint.cache_clear()
    with ExitStack() as stack:

        def start(*replies):
            script = Script(*replies)
            script.url = stack.enter_context(serving(script.handler())) + "/v1"
            stack.callback(script.released.set)
            return script

        yield start


@pytest.fixture
def stories(tmp_path):
    rows = [{"prompt": f"[ WP ] Door {at} opens .\n", "story": ""} for at in range(6)]
    data = write_jsonl(tmp_path / "prompts.jsonl", rows)
    return "task=writingprompts", f"task.data={data}", "gen_length=8", "decoder.end_tokens=ban"
