"""The common queue, with workers that a test plays."""

import math
import socket
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dllm_bench import BenchError
from dllm_bench.config.spec import CommandSettings, RaySettings
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.engine.loop import Engine
from dllm_bench.runs.ray_pool import PoolShape, RayPool, RayWorker
from dllm_bench.runs.schedule import Schedule
from dllm_bench.runs.work import Assignment
from dllm_bench.runs.workers import pool_shape_for

NOBODY = BenchError("nobody")


@dataclass
class Work:
    capacity: int


class Recorded:
    def __init__(self, count, capacity=1, bundle=1):
        self.results, self.endings = [], []
        bundles = ({(at, part): at for part in range(bundle)} for at in range(count))
        self.assignment = Assignment(
            Work(capacity), bundles, lambda r: self.results.extend(r.items()), self.endings.append
        )


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([(1, 1), (1, 3), (4, 1)])), max_size=4),
    st.sampled_from([1, 2, 8]),
    st.sampled_from([-1.0, float("inf")]),
    st.randoms(use_true_random=False),
)
def test_each_item_is_delivered_once_whoever_dies(shapes, workers, patience, random):
    runs = [Recorded(count, *shape) for count, shape in shapes]
    schedule = Schedule(
        {(at,): [each.assignment for each in runs[at::2]] for at in (0, 1)}, patience
    )
    sessions, busy, deaths = {}, set(), 3
    while schedule.has_work():
        for worker in set(range(workers)) - busy:
            if call := schedule.next_call(worker):
                number, held = sessions.get(worker, (None, []))
                held = held if number == call.number else []
                assert not set(held) & call.items.keys()
                sessions[worker] = (call.number, held + list(call.items))
                busy.add(worker)
        busy.remove(worker := random.choice(sorted(busy)))
        if deaths and random.random() < 0.2:
            deaths -= 1
            del sessions[worker]
            schedule.died(worker, "killed")
        else:
            schedule.replied(worker, {sessions[worker][1].pop(0): "done"})
    for run, (count, (_, bundle)) in zip(runs, shapes, strict=True):
        expected = [(at, part) for at in range(count) for part in range(bundle)]
        assert (sorted(key for key, _ in run.results), run.endings) == (expected, [None])


def test_an_item_that_kills_workers_fails_alone():
    run, deaths = Recorded(6, capacity=4), 0
    schedule = Schedule({(): [run.assignment]})
    while call := schedule.next_call("worker"):
        if (2, 0) in call.items:
            deaths += 1
            schedule.died("worker", "SIGSEGV")
        else:
            schedule.replied("worker", dict.fromkeys(call.items, "done"))
    failed = {key: str(result) for key, result in run.results if result != "done"}
    assert failed == {(2, 0): "Two workers died on this item (SIGSEGV)."}
    assert (deaths, len(run.results)) == (2, 6)


def test_a_run_fails_only_when_no_worker_can_do_it():
    first, second = Recorded(2), Recorded(1)
    schedule, full = (
        Schedule({(): [first.assignment, second.assignment]}),
        BenchError("out of memory"),
    )
    lost = schedule.next_call("a").items
    schedule.failed("a", full)
    schedule.fail_unassignable("ab", NOBODY)
    assert (schedule.next_call("a"), schedule.next_call("b").items) == (None, lost)
    schedule.failed("b", full)
    schedule.fail_unassignable("ab", NOBODY)
    assert (first.endings, schedule.has_work()) == ([full], True)
    schedule.fail_unassignable([], NOBODY)
    assert (second.endings, schedule.has_work()) == ([NOBODY], False)


def test_an_idle_worker_starts_the_next_run_and_a_bundle_stays_together():
    schedule = Schedule({(): [Recorded(1, bundle=3).assignment, Recorded(1).assignment]})
    first, second = schedule.next_call("a"), schedule.next_call("b")
    assert (len(first.items), len(second.items), first.number != second.number) == (3, 1, True)


def test_workers_spread_over_the_models_and_stay_with_their_own():
    last_lanes = {}
    for workers in ("ab", "ba"):  # two rounds
        lanes = {(model,): [Recorded(2).assignment, Recorded(1).assignment] for model in "MN"}
        schedule = Schedule(lanes, last_lanes=last_lanes)
        for worker in 3 * workers:
            [item] = schedule.next_call(worker).items
            assert schedule.lane_of(worker) == {"a": ("M",), "b": ("N",)}[worker]
            schedule.replied(worker, {item: "done"})
        assert not schedule.has_work()


def test_only_a_worker_that_never_started_is_dropped_after_a_long_wait():
    killed = []
    ray = SimpleNamespace(
        wait=lambda replies, timeout: ([each for each in replies if each != "never"][:1], None),
        get=str,
        kill=killed.append,
    )
    pool = RayPool(lambda: ray, PoolShape(3, 0, 1), patience=1)
    pool._ray = ray
    pool._workers = [RayWorker(each, each, 0, created=-math.inf) for each in ("a", "b", "never")]
    for _ in range(3):
        pool._collect(Schedule({}))
    assert ([each.name for each in pool._workers], killed) == (["a", "b"], ["never"])


def test_timed_decoders_take_turns_on_each_item(bench, monkeypatch):
    order, add = [], Engine.add
    monkeypatch.setattr(
        Engine, "add", lambda self, job: order.append((self, job.id)) or add(self, job)
    )
    advance, running = Engine.advance, []
    monkeypatch.setattr(Engine, "advance", lambda self: running.append(self) or advance(self))
    bench.run("-m", "task=sudoku", "decoder.threshold=0.7,0.9", "limit=3")
    a, b = running[:2]
    assert running == [a, b, b, a, a, b]
    assert [id for _, id in order[::2]] == [id for _, id in order[1::2]]


@pytest.mark.parametrize(
    ("launch", "device", "needed", "gpus", "shape"),
    [
        (CommandSettings(), "auto", 1, 8, PoolShape(8, 1, 2)),
        (CommandSettings(), "auto", 2, 5, PoolShape(2, 2, 8)),
        (CommandSettings(workers=3), "cuda", 1, 8, PoolShape(3, 1, 5)),
        (CommandSettings(), "cuda:3", 1, 8, PoolShape(1, 1, 16)),
        (CommandSettings(), "cpu", 0, 8, PoolShape(1, 0, 16)),
        (CommandSettings(workers=32), "cpu", 0, 0, PoolShape(32, 0, 1)),
        (CommandSettings(ray=RaySettings(gpus_per_worker=4)), "auto", 1, 8, PoolShape(2, 4, 8)),
    ],
)
def test_how_many_workers(launch, device, needed, gpus, shape):
    assert pool_shape_for(launch, device, needed, gpus, cpus=16) == shape


@pytest.mark.parametrize(("device", "message"), [("auto", "2 are visible"), ("cuda:1", "VISIBLE")])
def test_more_workers_than_devices(device, message):
    with pytest.raises(BenchError, match=message):
        pool_shape_for(CommandSettings(workers=4), device, 1, gpus=2, cpus=16)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("workers=0", "workers=0"),
        ("workers=1,2", "takes one value"),
        ("worker=2", "Did you mean workers"),
        ("ray.adress=auto", "Did you mean ray.address"),
        ("ray.address=ray://localhost:1", "HOST:PORT"),
        ("wandb.mode=of", "offline"),
        ("wandb.project=a/b", "wandb.project"),
        ("sources.llada=x", "sources.llada_1_5"),
    ],
)
def test_bad_launch_keys(bench, override, message):
    outcome = bench.attempt(override)
    assert (outcome.status, message in outcome.err, bench.folders) == (2, True, [])


def test_an_address_where_nothing_listens_is_refused_before_ray_is_asked(bench):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        outcome = bench.attempt(f"ray.address=127.0.0.1:{ours.getsockname()[1]}")
    assert (outcome.status, "No Ray answers" in outcome.err) == (1, True)


def test_sources_replace_one_model_of_a_sweep():
    specs = resolve_runs(["model=llada_1_5,dream_7b_base", "sources.llada_1_5=007"], multirun=True)
    assert [each.model.source for each in specs] == ["007", "Dream-org/Dream-v0-Base-7B"]


def test_data_seed_keeps_the_items_while_the_seed_changes(bench):
    bench.run("-m", "task=sudoku", "limit=2", "seed=0,1", "data_seed=0")
    bench.run("task=sudoku", "limit=2", "seed=1")
    items = [(each / "items.jsonl").read_text() for each in bench.folders]
    assert sorted(items.count(each) for each in items) == [1, 2, 2]
