"""Sequential loops that NumPy cannot express. The C in native/host/loops documents each in full.

Each wrapper converts its inputs to the types that C expects, and allocates the outputs.
"""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longpole.columns.bindings import Library
from longpole.columns.dtypes import I32, I64, NULL

HASH_SEED = int.from_bytes(os.urandom(8), "little") | 1 << 63 | 1
"""For the hash tables in C. It is random, so that no file can be made to collide in them."""
_CHUNK = 1 << 14
"""How many rows are numbered at a time: few enough to stay in the processor's cache."""
_LIBRARY = Library("loops")


def _i32(values: ArrayLike) -> I32:
    return np.ascontiguousarray(values, np.int32)


def _i64(values: ArrayLike) -> I64:
    return np.ascontiguousarray(values, np.int64)


def _u8(values: ArrayLike) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values, bool).view(np.uint8)


_number_rows = _LIBRARY.function(
    """int64_t lp_number_rows(int64_t count, int64_t width, const int64_t columns[width * count],
        uint64_t seed, int64_t bits, int32_t slots[1 << bits], int64_t known,
        int64_t keys[width * (known + count)], int32_t number[count])"""
)


class Numbering:
    """Numbers the distinct rows of some columns from 0, as they first appear in any call of `add`."""

    def __init__(self, width: int) -> None:
        self._keys, self._slots = np.empty((0, width), np.int64), np.empty(0, np.int32)
        self._known = 0

    @property
    def rows(self) -> I64:
        return self._keys[: self._known]

    def add(self, *columns: NDArray[Any]) -> I32:
        numbers = np.empty(len(columns[0]), np.int32)
        for first in range(0, len(numbers), _CHUNK):
            chunk = [column[first : first + _CHUNK] for column in columns]
            self._make_room(self._known + len(chunk[0]))
            self._number(np.array(chunk, np.int64), numbers[first:])
        return numbers

    def _make_room(self, count: int) -> None:
        if count > len(self._keys):
            old, room = self.rows, 2 << count.bit_length()
            self._keys = np.empty((room, old.shape[1]), np.int64)
            self._slots, self._known = np.zeros(2 * room, np.int32), 0
            if len(old):
                self._number(_i64(old.T), np.empty(len(old), np.int32))

    def _number(self, columns: I64, numbers: I32) -> None:
        (width, count), bits = columns.shape, len(self._slots).bit_length() - 1
        table = bits, self._slots, self._known, self._keys
        self._known = _number_rows(count, width, columns, HASH_SEED, *table, numbers)


_order_spans = _LIBRARY.function(
    """int64_t lp_order_spans(int64_t count, const int32_t track[count], const int64_t start[count],
        const int64_t end[count], int64_t tracks, int64_t bounds[tracks + 1],
        int32_t spare[count / 2], int32_t order[count])"""
)


def order_spans(track: ArrayLike, start: I64, end: I64) -> I32:
    """The order that sorts spans by track, then by start, and longest first."""
    tracks, count = int(np.max(track, initial=0)) + 1, len(start)
    order, spare = np.empty(count, np.int32), np.empty(count // 2, np.int32)
    given = _i32(track), _i64(start), _i64(end)
    _order_spans(count, *given, tracks, np.zeros(tracks + 1, np.int64), spare, order)
    return order


_histogram = _LIBRARY.function(
    """int64_t lp_histogram(int64_t count, const int32_t group[count], const int64_t value[count],
        int64_t groups, int64_t bounds[groups + 1], int64_t spare[count],
        int64_t distinct[count], int32_t times[count])"""
)


def histogram(group: ArrayLike, values: I64) -> tuple[I32, I64, I32]:
    """Return the group, the value and the count of each distinct pair, in order."""
    groups, count = int(np.max(group, initial=0)) + 1, len(values)
    bounds, times = np.zeros(groups + 1, np.int64), np.empty(count, np.int32)
    spare, distinct = np.empty(count, np.int64), np.empty(count, np.int64)
    found = _histogram(count, _i32(group), _i64(values), groups, bounds, spare, distinct, times)
    for column in distinct, times:
        column.resize(found, refcheck=False)
    return (
        np.arange(groups, dtype=np.int32).repeat(np.diff(bounds[:-1], prepend=0)),
        distinct,
        times,
    )


_add_exactly = _LIBRARY.function(
    """int64_t lp_add_exactly(int64_t count, const int32_t group[count],
        const uint64_t value[count], int64_t squared, uint64_t *sums)"""
)


def add_exactly(group: ArrayLike, values: I64, groups: int, squared: bool = False) -> list[int]:
    """The sum of each group's values, or of their squares, without overflow. No value is negative."""
    sums = np.zeros((groups, 3), np.uint64)
    _add_exactly(len(values), _i32(group), _i64(values).view(np.uint64), int(squared), sums)
    return [
        low | middle << 64 | high << 128 for low, middle, high in zip(*sums.T.tolist(), strict=True)
    ]


_find_parents = _LIBRARY.function(
    """int64_t lp_find_parents(int64_t count, const int32_t track[count], const int64_t end[count],
        const uint8_t stacked[count], int32_t parent[count])"""
)


def find_parents(track: ArrayLike, end: I64, stacked: ArrayLike) -> I32:
    """The span that encloses each span on its track, or -1."""
    parent = np.empty(len(end), np.int32)
    _find_parents(len(end), _i32(track), _i64(end), _u8(stacked), parent)
    return parent


_self_times = _LIBRARY.function(
    """int64_t lp_self_times(int64_t count, const int32_t track[count], const int64_t start[count],
        const int64_t end[count], const uint8_t stacked[count], int32_t stack[count],
        int64_t own[count])"""
)


def self_times(track: ArrayLike, start: I64, end: I64, stacked: ArrayLike) -> I64:
    """Each span's duration less the time of the spans inside it."""
    own, stack = np.empty(len(end), np.int64), np.empty(len(end), np.int32)
    _self_times(len(end), _i32(track), _i64(start), _i64(end), _u8(stacked), stack, own)
    return own


_flatten = _LIBRARY.function(
    """int64_t lp_flatten(int64_t count, const int32_t track[count], const int64_t start[count],
        const int64_t end[count], const uint8_t placed[count], int64_t tracks,
        int64_t origin, int32_t stack[count], int64_t counts[tracks],
        int64_t piece_start[2 * count + tracks], int32_t piece_owner[2 * count + tracks])"""
)


def flatten(
    track: ArrayLike, start: I64, end: I64, placed: ArrayLike, tracks: int, origin: int
) -> tuple[I32, I64, I32]:
    """Cut each track into pieces, each owned by its innermost open span or by -1.

    Return the track, the start and the owner of each piece.
    """
    count, counts = len(start), np.empty(tracks, np.int64)
    pieces = np.empty(2 * count + tracks, np.int64), np.empty(2 * count + tracks, np.int32)
    given = _i32(track), _i64(start), _i64(end), _u8(placed), tracks, origin
    used = _flatten(count, *given, np.empty(count, np.int32), counts, *pieces)
    for column in pieces:
        column.resize(used, refcheck=False)
    return np.arange(tracks, dtype=np.int32).repeat(counts), *pieces


_find_repeats = _LIBRARY.function(
    """int64_t lp_find_repeats(int64_t count, const int32_t track[count], const int32_t label[count],
        const int64_t start[count], const int64_t end[count], int32_t *longest, int32_t rows[count],
        int64_t until[count])"""
)


def find_repeats(track: ArrayLike, label: ArrayLike, start: I64, end: I64) -> tuple[I32, I64]:
    """The spans that begin inside an earlier one of their track and label, and until when they are."""
    rows, until = np.empty(len(start), np.int32), np.empty(len(start), np.int64)
    longest = np.full(np.max(label, initial=0) + 1, -1, np.int32)
    given = _i32(track), _i32(label), _i64(start), _i64(end)
    found = _find_repeats(len(start), *given, longest, rows, until)
    return rows[:found].copy(), until[:found].copy()


_assign_lanes = _LIBRARY.function(
    """int64_t lp_assign_lanes(int64_t count, const int64_t group[count],
        const int64_t start[count], const int64_t end[count], const uint8_t nests[count],
        int32_t tops[count], int32_t lane[count], int32_t holder[count])"""
)


def assign_lanes(group: ArrayLike, start: I64, end: I64, nests: ArrayLike) -> tuple[I32, I32]:
    """Return each span's lane within its group, and the span that holds it there or -1."""
    lane, holder, tops = (np.empty(len(start), np.int32) for _ in range(3))
    given = _i64(group), _i64(start), _i64(end), _u8(nests)
    _assign_lanes(len(start), *given, tops, lane, holder)
    return lane, holder


_enter_and_leave = _LIBRARY.function(
    """int64_t lp_enter_and_leave(int64_t count, const int32_t holder[count],
        int64_t steps[2 * count])"""
)


def enter_and_leave(holder: ArrayLike) -> I64:
    """Return i for entering span i and ~i for leaving it, in order."""
    steps = np.empty(2 * np.size(holder), np.int64)
    _enter_and_leave(np.size(holder), _i32(holder), steps)
    return steps


_running_max = _LIBRARY.function(
    """int64_t lp_running_max(int64_t count, const int64_t group[count], const int64_t value[count],
        int64_t result[count])"""
)


def running_max(group: ArrayLike, values: I64) -> I64:
    """The largest value so far, starting again wherever the group changes."""
    result = np.empty(len(values), np.int64)
    _running_max(len(values), _i64(group), _i64(values), result)
    return result


_find_last = _LIBRARY.function(
    """int64_t lp_find_last(int64_t count, int64_t group_size,
        const uint8_t group[count * group_size], const int64_t value[count], int64_t queries,
        const int64_t in_group[queries], const int64_t at_most[queries],
        int64_t found[queries])"""
)


def find_last(group: ArrayLike, value: I64, in_group: ArrayLike, at_most: I64) -> I64:
    """For each query, the last row of its group with a value up to `at_most`, or -1. Rows are sorted."""
    groups = _i32(group) if np.asarray(group).dtype == np.int32 else _i64(group)
    found = np.empty(len(at_most), np.int64)
    wanted = _i64(np.broadcast_to(in_group, found.shape))
    _find_last(
        len(value),
        groups.itemsize,
        groups.view(np.uint8),
        _i64(value),
        len(found),
        wanted,
        _i64(at_most),
        found,
    )
    return found


_pair_calls = _LIBRARY.function(
    """int64_t lp_pair_calls(int64_t count, const uint8_t is_entry[count],
        const int64_t function[count], int64_t stack[count], int64_t *still_open,
        int64_t closer[count])"""
)


def pair_calls(is_entry: NDArray[np.bool_], function: I64) -> I64:
    """Return, for each entry, the record that closed it or -1."""
    count = len(function)
    closer, stack = np.empty(count, np.int64), np.empty(count, np.int64)
    # Dense numbers let the loop count the open calls of each function in a plain array.
    distinct, dense = np.unique(function, return_inverse=True)
    still_open = np.zeros(len(distinct), np.int64)
    entries = np.ascontiguousarray(is_entry, np.uint8)
    _pair_calls(count, entries, _i64(dense), stack, still_open, closer)
    return closer


_longest_paths = _LIBRARY.function(
    """int64_t lp_longest_paths(int64_t edges, const int64_t source[edges],
        const int64_t target[edges], const int64_t weight[edges], int64_t *distance,
        int64_t *via)"""
)


def longest_paths(source: I64, target: I64, weight: I64, initial: I64) -> tuple[I64, I64]:
    """Return each node's distance and the edge that sets it. One with none keeps its `initial`."""
    distance, via = initial.astype(np.int64), np.full(len(initial), -1, np.int64)
    _longest_paths(len(source), _i64(source), _i64(target), _i64(weight), distance, via)
    return distance, via


_walk_back = _LIBRARY.function(
    """int64_t lp_walk_back(const int64_t *source, const int64_t *via, const int64_t *time,
        int64_t walks, const int64_t node[walks], const int64_t after[walks],
        int64_t counts[walks], int64_t room, int64_t edges[room])"""
)


def walk_back(
    source: I64, via: I64, time: I64, nodes: ArrayLike, after: ArrayLike = NULL
) -> tuple[I64, I64]:
    """The edges that lead to each node, from the first whose target's time is later than `after`.

    Return them one walk after another, and how many each walk has.
    """
    nodes, graph = _i64(nodes), (_i64(source), _i64(via), _i64(time))
    counts = np.empty(len(nodes), np.int64)
    asked = len(nodes), nodes, _i64(np.broadcast_to(after, len(nodes))), counts
    edges = np.empty(_walk_back(*graph, *asked, 0, np.empty(0, np.int64)), np.int64)
    _walk_back(*graph, *asked, len(edges), edges)
    return edges, counts
