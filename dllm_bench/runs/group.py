"""The main process's side of a group of runs: it finds their missing items, and stores results."""

import logging
import secrets
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from dllm_bench.engine.results import Prompt
from dllm_bench.errors import BenchError, DecodeError, StorageError, with_traceback
from dllm_bench.metrics.timing import stalled_keys
from dllm_bench.models.static.runner import warn_once
from dllm_bench.progress import Progress
from dllm_bench.runs.decoding import DecodingWork, Key, PlannedDecoder, TraceRecord
from dllm_bench.runs.full_batch import TooLargeError
from dllm_bench.runs.manifest import release
from dllm_bench.runs.open_run import OpenRun, Share
from dllm_bench.runs.pool import weight_bytes
from dllm_bench.runs.turns import items_to_time_again, prompts_by_model, stored_baselines
from dllm_bench.runs.work import Items, Loaders
from dllm_bench.store.folder import ERRORS, SAMPLES, TRACES
from dllm_bench.store.jsonl import Line
from dllm_bench.store.writer import storage_errors

logger = logging.getLogger(__name__)
MAX_RETIMINGS = 2
SETUP = ("release", "device", "static_path")  # times are alike only where these are equal


def error_line(id: str, error: BenchError) -> Line:
    line = {"id": id, "error": str(error), "by_decoder": False, "traceback": None}
    if isinstance(error, DecodeError):
        line |= {"by_decoder": error.by_decoder, "traceback": error.traceback}
    if isinstance(error, TooLargeError):
        line["too_large"] = True
    return line


def stalled_items(timings: dict[str, Line]) -> list[str]:
    """The stalled items that have tries left. Timings of another setup are left as they are."""
    ours = [line for line in timings.values() if line["release"] == release()]
    alike = {
        line["id"]: line for line in ours if all(line.get(k) == ours[-1].get(k) for k in SETUP)
    }
    stalled = stalled_keys(alike)
    return [id for id in stalled if len(alike[id].get("discarded_seconds", [])) < MAX_RETIMINGS]


class RunGroup:
    """One batched run; or timed runs on the same items, which take turns on each item."""

    def __init__(self, runs: list[OpenRun], is_minor: bool = False) -> None:
        """A minor group gets a progress bar only if it takes long."""
        self.runs = runs
        self._is_minor = is_minor
        self._bars: dict[bool, Progress] = {}  # by whether they count traces
        self._timing_id = secrets.token_hex(4)  # marks the samples that were timed in turn
        self._new_turns: dict[Key, str] = {}  # the timing id of each stored item that gets one
        self._ids = dict.fromkeys(prompt.id for run in runs for prompt in run.prompts)
        self._prompts = prompts_by_model([run.plan for run in runs])
        self._decoded: Counter[int] = Counter()  # by the run's place, as in a key
        self._failed: Counter[int] = Counter()
        self._failed_again: set[tuple[int, str]] = set()
        self._halved_sizes: set[int] = set()
        self._has_caught_up = False
        self._attempt = 0
        self._retimings: deque[Items] = deque()

        again = self._items_to_time_again()
        self._baselines = self._open_stored_baselines(again)
        self._members = runs + self._baselines
        turns = self._turns([run.undecoded | again[run.plan.path] for run in self._members])
        for key in (key for turn in turns for key in turn):
            if key.id not in self._members[key.run].undecoded:
                self._new_turns[key] = self._timing_id
        self._announce_new_turns()
        self._bundles = self._missing_bundles(turns)
        self._untimed = sum(map(len, turns))  # results still to come
        self._look_again()

    def __iter__(self) -> Iterator[Items]:
        return self

    def __next__(self) -> Items:
        """The next bundle. After the last there may be more, once a result shows a stall."""
        return self._retimings.popleft() if self._retimings else next(self._bundles)

    def work(self, loaders: Loaders) -> DecodingWork:
        decoders = [
            PlannedDecoder(
                run.plan.spec.decoder,
                run.plan.spec.settings,
                loaders.index(run.plan.loader),
                run.plan.identity["decoder_code"],
                run.plan.identity["routers"],
                weight_bytes(run.plan.loader),
                # Timed runs share their graphs, so only a new run may cost the others theirs.
                starts_afresh=run.is_new or not run.plan.identity["timed"],
            )
            for run in self._members
        ]
        return DecodingWork(decoders)

    def store(self, results: Items) -> None:
        by_key = cast(dict[Key, object], results)
        for index in {key.run for key in by_key}:
            run = self._members[index]
            with storage_errors(run.plan.path):
                self._store(run, {key: by_key[key] for key in by_key if key.run == index})
        for key in by_key:
            if not key.attempt:
                self._bars[key.is_traced].advance()
        timed = [key for key in by_key if not key.is_traced]
        if timed:
            self._untimed -= len(timed)
            self._look_again()

    def close(self) -> None:
        """The runs that it was given stay open, since they are still to be graded."""
        for bar in self._bars.values():
            bar.close()
        for baseline in self._baselines:
            baseline.close()

    def _items_to_time_again(self) -> dict[Path, dict[str, Prompt]]:
        prompts = {run.plan.path: run.prompts for run in self.runs}
        return items_to_time_again([run.plan for run in self.runs], prompts)

    def _open_stored_baselines(self, again: dict[Path, dict[str, Prompt]]) -> list[OpenRun]:
        """A stored baseline is locked only if something may be timed beside it."""
        opened = []
        for plan in stored_baselines([run.plan for run in self.runs]):
            if again[plan.path] or any(run.undecoded for run in self.runs):
                try:
                    opened.append(OpenRun(Share(plan, items=0)))
                except StorageError as error:
                    logger.warning("The baseline is not timed again in this command. %s", error)
        return opened

    def _turns(self, items: list[dict[str, Prompt]], attempt: int = 0) -> list[dict[Key, Prompt]]:
        """A bundle for each item, from the `items` of each run."""
        turns = []
        for turn, id in enumerate(self._ids):
            due = [index for index, prompts in enumerate(items) if id in prompts]
            # A stored item gains nothing from a turn of its own, as when its partner is locked.
            is_new = any(id in self._members[index].undecoded for index in due)
            if len(due) > 1 or (is_new and not attempt):
                # Each decoder is first as often as any other, so none always meets a cold cache.
                first = turn % len(due)
                order = due[first:] + due[:first]
                turns.append({Key(index, False, id, attempt): items[index][id] for index in order})
        return turns

    def _announce_new_turns(self) -> None:
        for index, count in sorted(Counter(key.run for key in self._new_turns).items()):
            logger.info(
                "%s is timed again on %d of its stored items, in turn with the runs that it is "
                "compared with. Its answers are kept.",
                *(self._members[index].plan.spec.label, count),
            )

    def _missing_bundles(self, turns: list[dict[Key, Prompt]]) -> Iterator[Items]:
        if turns:
            total = sum(len(run.prompts) for run in self.runs) + len(self._new_turns)
            done = total - sum(map(len, turns))
            self._bars[False] = Progress(self._label(), total, done, self._is_minor)
        for turn in turns:
            yield cast(Items, self._without_wasted_timings(turn))
        untraced = sum(len(run.untraced) for run in self.runs)
        if untraced:
            self._bars[True] = Progress("  tracing", untraced, is_minor=True)
        for index, run in enumerate(self.runs):
            for id, prompt in run.untraced.items():
                yield {Key(index, True, id): prompt}

    def _without_wasted_timings(self, turn: dict[Key, Prompt]) -> dict[Key, Prompt]:
        """Nothing is timed again beside a decoder that has failed every item so far."""
        undecoded = {key: prompt for key, prompt in turn.items() if key not in self._new_turns}
        is_failing = [self._failed[key.run] and not self._decoded[key.run] for key in undecoded]
        if not undecoded or not all(is_failing):
            return turn
        self._untimed -= len(turn) - len(undecoded)
        self._bars[False].advance(len(turn) - len(undecoded))
        return undecoded

    def _look_again(self) -> None:
        """Waits until every item is timed, because the usual speed is known only then."""
        if self._untimed or not self.runs[0].plan.identity["timed"]:
            return
        self._attempt += 1
        self._queue_stalled_items()
        if not self._retimings and not self._has_caught_up:
            self._has_caught_up = True
            self._queue_items_timed_apart()
        self._untimed = sum(map(len, self._retimings))

    def _queue_stalled_items(self) -> None:
        for index, run in enumerate(self._members):
            asked = {prompt.id for prompt in run.prompts}
            in_samples = asked.intersection(stalled_items(run.writer.folder.read(SAMPLES)))
            in_new_turns = set(stalled_items(run.timed_again))
            for id in self._ids:
                if id in in_samples | in_new_turns and (index, id) not in self._failed_again:
                    key = Key(index, False, id, self._attempt)
                    self._retimings.append({key: self._prompts[run.plan.loader][id]})
                    if id in in_new_turns:
                        self._new_turns[key] = run.timed_again[id]["timing_id"]

    def _queue_items_timed_apart(self) -> None:
        """An item that had failed before is decoded alone, and gets its turn here if it worked."""
        again = self._items_to_time_again()
        items = [
            {
                id: p
                for id, p in again[run.plan.path].items()
                if (index, id) not in self._failed_again
            }
            for index, run in enumerate(self._members)
        ]
        timing_id = secrets.token_hex(4)
        for turn in self._turns(items, self._attempt):
            self._retimings.append(cast(Items, turn))
            self._new_turns |= dict.fromkeys(turn, timing_id)

    def _store(self, run: OpenRun, results: dict[Key, object]) -> None:
        new_samples = []
        for key, result in results.items():
            if isinstance(result, BenchError):
                self._store_error(run, key, result)
            elif isinstance(result, TraceRecord):
                file = run.writer.write_trace(key.id, result.arrays)
                run.writer.append(TRACES, result.line | {"file": file})
            elif key in self._new_turns:
                run.add_timing(self._stamped(run, key, result))
            elif key.attempt:
                run.replace_stalled(self._stamped(run, key, result))
            else:
                new_samples.append(self._stamped(run, key, result))
                self._decoded[key.run] += 1
        run.writer.append(SAMPLES, *new_samples)
        for sample in new_samples:
            self._announce_fallbacks(run, sample)

    def _stamped(self, run: OpenRun, key: Key, sample: object) -> Line:
        stamp = {"release": release(), "kernels": run.plan.loader.placement.kernels}
        if run.plan.identity["timed"] or run.plan.spec.settings.full_batch:
            stamp["timing_id"] = self._new_turns.get(key, self._timing_id)
        return cast(Line, sample) | stamp

    def _store_error(self, run: OpenRun, key: Key, error: BenchError) -> None:
        if key.is_traced:
            self._bars[True].warn_once(key.id, f"Its trace failed. {with_traceback(error)}")
        elif key.attempt or key in self._new_turns:
            self._failed_again.add((key.run, key.id))  # its answer and its earlier timing stand
            label = run.plan.spec.label
            logger.warning("Item %s of %s could not be timed again. %s", key.id, label, error)
        else:
            self._failed[key.run] += 1
            self._bars[False].warn_once(key.id, with_traceback(error))
            run.writer.append(ERRORS, error_line(key.id, error))

    def _announce_fallbacks(self, run: OpenRun, sample: Line) -> None:
        """A worker's own log does not reach the terminal."""
        for fallback in sample.get("fallbacks", []):
            warn_once(fallback)
        size = sample["batch_size"]
        asked = run.plan.spec.settings.batch_size
        if size < asked and size not in self._halved_sizes:
            self._halved_sizes.add(size)
            logger.warning(
                "For lack of memory, items of %s are stored with batch size %d, and not %d.",
                *(run.plan.spec.label, size, asked),
            )

    def _label(self) -> str:
        spec = self.runs[0].plan.spec
        if len(self._members) == 1:
            options = (f"{k}={v}" for k, v in spec.changed.items() if k.startswith("decoder."))
            return " ".join([spec.label, *options]).replace(" decoder.", " ")
        models = " and ".join(dict.fromkeys(run.plan.spec.names["model"] for run in self.runs))
        return f"{models} {spec.names['task']}, {len(self._members)} decoders in turn"
