"""Lays a pass's sequences out in rectangles for attention. All of this is work for the host.

The linear layers work on all sequences' tokens, end to end. Each attention call works on a
rectangle of sequences by queries by keys, over which index arrays spread the tokens. In a graph,
only those arrays change from pass to pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Uploaded = NDArray[np.int32]  # half the bytes for the host to fill; the device widens them
ALIGNMENT = 16  # the attention kernel wants masks whose rows are a multiple of this
TOKEN_STEP = 32
BATCH_TOKEN_STEP = 128  # coarser, so that a batched run needs fewer graphs
KEY_STEP = 64
NARROW = 8  # the most tokens that a sequence has in a narrow pass
MAX_GRAPH_TOKENS = 2048  # a longer pass takes the device more time than its launches take the host
MAX_PADDED_QUERIES = 768  # beyond this, one rectangle for all wastes more than a graph saves
MIN_SAVING = 0.05  # a further attention call must save this share of the work that is needed
MIN_SLOT_SHARE = 0.75  # a rectangle that would fill less of the leading slots copies its own out


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def bucket(size: int, step: int, per_octave: int) -> int:
    """Rounds up to one of `per_octave` sizes in each doubling, which are at least `step` apart."""
    return rounded_up(size, max(step, 2 ** (size - 1).bit_length() // (2 * per_octave)))


def token_bucket(tokens: int, step: int = TOKEN_STEP) -> int:
    return bucket(tokens, step, 8)


def key_bucket(keys: int) -> int:
    return bucket(keys, KEY_STEP, 4)


def sequence_bucket(sequences: int) -> int:
    return bucket(sequences, 1, 2)


def padded(parts: Sequence[Indices], size: int) -> Uploaded:
    joined = np.zeros(size, dtype=np.int32)
    np.concatenate(parts, out=joined[: sum(map(len, parts))])
    return joined


@dataclass(frozen=True, eq=False)
class Span:
    """One sequence in one attention call. Its tokens see the keys from `first` up to `stop`."""

    tokens: int
    stop: Indices | int
    first: Indices | int = 0
    hidden_key: Indices | None = None  # for each token, one such key that it does not see, or -1
    visible: NDArray[np.bool_] | None = None  # (tokens, keys); a further limit
    slot: int | None = None  # in the cache, if it has one
    columns: Indices | None = None  # where in that slot its tokens' keys go

    @cached_property
    def keys(self) -> int:
        written = 0 if self.columns is None else 1 + int(self.columns.max())
        seen = self.stop.max() if isinstance(self.stop, np.ndarray) else self.stop
        return max(int(seen), self.tokens, written)

    @property
    def limits_each_query(self) -> bool:
        limits = (self.stop, self.first, self.hidden_key, self.visible)
        return any(isinstance(limit, np.ndarray) for limit in limits)


def slots_up_to_last(spans: Sequence[Span]) -> int:
    return max((1 + span.slot for span in spans if span.slot is not None), default=0)


def is_narrow(spans: Sequence[Span]) -> bool:
    """A causal model's pass over a token or a short block of each cache, bound by its launches.

    Its shape depends only on the slots and the keys. That leaves so few that each gets a graph.
    """
    return all(
        span.slot is not None and span.tokens <= NARROW and isinstance(span.stop, np.ndarray)
        for span in spans
    )


@dataclass(frozen=True)
class Rectangle:
    """One attention call."""

    sequences: int
    queries: int
    keys: int
    mask_rows: int  # 1 if all queries of a sequence see the same keys
    has_matrix: bool
    is_in_place: bool  # it reads the cache's leading slots where they lie, a row for each slot

    @classmethod
    def around(cls, spans: Sequence[Span], is_bucketed: bool) -> Self:
        slots = slots_up_to_last(spans)
        is_narrow_graph = is_bucketed and is_narrow(spans)
        is_in_place = is_narrow_graph or (slots > 0 and len(spans) >= MIN_SLOT_SHARE * slots)
        sequences = slots if is_in_place else len(spans)
        queries = max(span.tokens for span in spans)
        keys = max(span.keys for span in spans)
        if not slots:
            queries = token_bucket(queries) if is_bucketed else rounded_up(queries, ALIGNMENT)
            keys = queries
        elif is_narrow_graph:
            queries = 1 if queries == 1 else NARROW
            keys = key_bucket(keys)
        elif is_bucketed:
            queries = token_bucket(queries) if sequences == 1 else bucket(queries, ALIGNMENT, 2)
            keys = key_bucket(keys)
        else:
            keys = rounded_up(keys, ALIGNMENT)
        return cls(
            sequences=sequence_bucket(sequences) if is_bucketed else sequences,
            queries=queries,
            keys=keys,
            mask_rows=queries if any(span.limits_each_query for span in spans) else 1,
            has_matrix=any(span.visible is not None for span in spans),
            is_in_place=is_in_place,
        )

    @property
    def index_sizes(self) -> list[int]:
        """Of the token of each query, the start of each row's slot, and the three limits."""
        limit = self.sequences * self.mask_rows
        return [self.sequences * self.queries, self.sequences, limit, limit, limit]

    @property
    def matrix_size(self) -> int:
        return self.sequences * self.queries * self.keys if self.has_matrix else 0


@dataclass(frozen=True)
class Shape:
    """All that a captured pass depends on."""

    tokens: int
    is_cached: bool
    rectangles: tuple[Rectangle, ...]

    @property
    def index_sizes(self) -> list[int]:
        """Of the query of each token, its column in the cache, and each rectangle's arrays."""
        return [self.tokens, self.tokens, *(sum(each.index_sizes) for each in self.rectangles)]


def total_tokens(spans: Sequence[Span]) -> int:
    return sum(span.tokens for span in spans)


def is_ragged(spans: Sequence[Span]) -> bool:
    queries = len(spans) * max(span.tokens for span in spans)
    return queries - total_tokens(spans) > MAX_PADDED_QUERIES


def suits_a_graph(spans: Sequence[Span]) -> bool:
    """Ragged passes hardly ever repeat a shape, and long ones gain nothing from a graph."""
    return len(spans) == 1 or (total_tokens(spans) <= MAX_GRAPH_TOKENS and not is_ragged(spans))


def attention_work(spans: Sequence[Span]) -> int:
    """The pairs of a query and a key in one rectangle around these. The first is the widest."""
    return len(spans) * spans[0].tokens * max([span.keys for span in spans])


def grouped_by_width(spans: Sequence[Span]) -> list[Sequence[Span]]:
    """Cuts the spans, sorted by width, where that saves most, for as long as it saves enough."""
    min_saving = MIN_SAVING * sum(span.tokens * span.keys for span in spans)

    def cut(group: Sequence[Span]) -> list[Sequence[Span]]:
        work_by_cut = {
            index: attention_work(group[:index]) + attention_work(group[index:])
            for index in range(1, len(group))
            if group[index].tokens < group[index - 1].tokens
        }
        best = min(work_by_cut, key=work_by_cut.__getitem__, default=None)
        if best is None or attention_work(group) - work_by_cut[best] < min_saving:
            return [group]
        return cut(group[:best]) + cut(group[best:])

    return cut(sorted(spans, key=lambda span: span.tokens, reverse=True))


class Layout:
    """A pass's shape, and where each of its spans lies in that shape."""

    def __init__(
        self, spans: Sequence[Span], groups: list[Sequence[Span]], tokens: int, is_bucketed: bool
    ) -> None:
        self._spans = spans
        self._groups = groups
        rectangles = tuple(Rectangle.around(group, is_bucketed) for group in groups)
        self.shape = Shape(tokens, spans[0].slot is not None, rectangles)

    @classmethod
    def bucketed(cls, spans: Sequence[Span], is_batched: bool) -> Self:
        """One rectangle, in one of the few shapes that are worth a graph."""
        if is_narrow(spans):
            rectangle = Rectangle.around(spans, is_bucketed=True)
            # Never one token alone, which the compiler would make a case of its own.
            tokens = rounded_up(rectangle.sequences * rectangle.queries, NARROW)
            return cls(spans, [spans], tokens, is_bucketed=True)
        step = BATCH_TOKEN_STEP if is_batched else TOKEN_STEP
        return cls(spans, [spans], token_bucket(total_tokens(spans), step), is_bucketed=True)

    @classmethod
    def fitted(cls, spans: Sequence[Span]) -> Self:
        """With as little padding as is worthwhile, for a pass that runs without a graph."""
        groups = [spans] if suits_a_graph(spans) else grouped_by_width(spans)
        return cls(spans, groups, rounded_up(total_tokens(spans), TOKEN_STEP), is_bucketed=False)

    @property
    def keys(self) -> int:
        return max(rectangle.keys for rectangle in self.shape.rectangles)

    def indices(self, slot_length: int) -> list[Uploaded]:
        """What `Attention` reads, once joined. Padding writes to the cache's spare column."""
        query_of_token = np.zeros(self.shape.tokens, dtype=np.int32)
        column_of_token = np.full(self.shape.tokens, slot_length - 1, dtype=np.int32)
        arrays: list[Uploaded] = [query_of_token, column_of_token]
        tokens_of = self._packed_tokens()
        earlier_queries = 0
        for rectangle, group in zip(self.shape.rectangles, self._groups, strict=True):
            steps = np.arange(rectangle.queries, dtype=np.int32)
            token_of_query = np.zeros((rectangle.sequences, rectangle.queries), dtype=np.int32)
            slot_start = np.zeros(rectangle.sequences, dtype=np.int32)
            first = np.zeros((rectangle.sequences, rectangle.mask_rows), dtype=np.int32)
            stop = np.ones_like(first)
            hidden_key = np.full_like(first, -1)
            for row, span in rows_of(rectangle, group):
                tokens = tokens_of[span]
                # Its own tokens pad a sequence, so that one item's NaN cannot reach another.
                token_of_query[row] = np.minimum(tokens.start + steps, tokens.stop - 1)
                first_query = earlier_queries + row * rectangle.queries
                query_of_token[tokens] = first_query + steps[: span.tokens]
                if span.slot is not None:
                    slot_start[row] = span.slot * slot_length
                    column_of_token[tokens] = slot_start[row] + span.columns
                first[row, : span.tokens] = span.first
                stop[row, : span.tokens] = span.stop
                if span.hidden_key is not None:
                    hidden_key[row, : span.tokens] = span.hidden_key
            arrays += [token_of_query, slot_start, first, stop, hidden_key]
            earlier_queries += token_of_query.size
        return arrays

    def matrices(self) -> NDArray[np.bool_]:
        """The `visible` limits of the rectangles that have any, end to end."""
        sizes = [rectangle.matrix_size for rectangle in self.shape.rectangles]
        joined = np.ones(sum(sizes), dtype=bool)
        parts = np.split(joined, np.cumsum(sizes)[:-1])
        for rectangle, group, part in zip(self.shape.rectangles, self._groups, parts, strict=True):
            for row, span in rows_of(rectangle, group):
                if span.visible is not None:
                    matrix = part.reshape(-1, rectangle.queries, rectangle.keys)[row]
                    visible = span.visible[:, : rectangle.keys]
                    matrix[: span.tokens, : visible.shape[1]] = visible
        return joined

    def _packed_tokens(self) -> dict[Span, slice]:
        slices = {}
        start = 0
        for span in self._spans:
            slices[span] = slice(start, start + span.tokens)
            start += span.tokens
        return slices


def rows_of(rectangle: Rectangle, spans: Sequence[Span]) -> list[tuple[int, Span]]:
    if rectangle.is_in_place:
        return [(span.slot or 0, span) for span in spans]
    return list(enumerate(spans))
