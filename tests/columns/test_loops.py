"""Each loop in C against a plain Python version of it."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longpole.columns import loops

small = st.integers(0, 12)
spans = st.lists(st.tuples(st.integers(0, 2), small, small), max_size=25).map(
    lambda rows: sorted(
        ((t, s, s + length) for t, s, length in rows), key=lambda r: (r[0], r[1], -r[2])
    )
)


def columns(rows, width):
    return np.array(rows, np.int64).reshape(-1, width).T


@given(spans, st.sets(st.integers(0, 25)))
def test_parent_is_the_latest_span_that_contains(rows, apart):
    track, _, end = columns(rows, 3)
    stacked = [i not in apart for i in range(len(rows))]
    expected = [
        max(
            (
                j
                for j in range(i)
                if stacked[i] and stacked[j] and rows[j][0] == t and rows[j][2] >= e
            ),
            default=-1,
        )
        for i, (t, _, e) in enumerate(rows)
    ]
    assert loops.find_parents(track, end, stacked).tolist() == expected


@given(spans, st.sets(st.integers(0, 25)))
def test_self_time_is_the_moments_in_which_a_span_started_last(rows, apart):
    expected = [0] * len(rows)
    for track, now in itertools.product(range(3), range(26)):
        open_spans = {i for i, (t, s, e) in enumerate(rows) if t == track and s <= now < e}
        for i in [*open_spans & apart, *sorted(open_spans - apart)[-1:]]:
            expected[i] += 1
    stacked = [i not in apart for i in range(len(rows))]
    assert loops.self_times(*columns(rows, 3), stacked).tolist() == expected


@pytest.mark.parametrize("disorder", [0, 5, 100, 10_000])
def test_spans_are_ordered_as_a_stable_sort_does(disorder):
    draw = random.Random(disorder).randint
    rows = [(draw(0, 3), i // 9 + draw(0, disorder), draw(0, 2)) for i in range(3_000)]
    expected = sorted(range(len(rows)), key=lambda i: (*rows[i][:2], -rows[i][2]))
    assert loops.order_spans(*columns(rows, 3)).tolist() == expected


@pytest.mark.parametrize("largest", [0, 3, 300, 2**63 - 1])
def test_rows_are_numbered_as_a_dict_does(largest):
    draw, numbering, seen = random.Random(largest).randint, loops.Numbering(2), {}
    for count in 0, 1, 7, 40_000, 100:
        rows = [(draw(-largest, largest), draw(0, largest)) for _ in range(count)]
        expected = [seen.setdefault(row, len(seen)) for row in rows]
        assert numbering.add(*columns(rows, 2)).tolist() == expected
    assert list(map(tuple, numbering.rows.tolist())) == list(seen)


@pytest.mark.parametrize("largest", [0, 3, 300, 2**63 - 1])
@pytest.mark.parametrize("count", [0, 30, 3_000])
def test_a_histogram_is_a_sorted_counter(count, largest):
    draw = random.Random(largest).randint
    rows = [(2 * draw(0, 3), draw(-largest - 1, largest)) for _ in range(count)]
    found = zip(*(column.tolist() for column in loops.histogram(*columns(rows, 2))), strict=True)
    assert list(found) == sorted((*row, times) for row, times in Counter(rows).items())


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2**63 - 1) | st.just(2**63 - 1))))
def test_sums_and_sums_of_squares_are_exact(rows):
    for power in 1, 2:
        expected = [sum(value**power for g, value in rows if g == group) for group in range(2)]
        assert loops.add_exactly(*columns(rows, 2), 2, squared=power == 2) == expected


@given(spans, st.sets(st.integers(0, 25)))
def test_each_moment_belongs_to_the_span_that_started_last(rows, apart):
    placed = [i not in apart for i in range(len(rows))]
    pieces = list(
        zip(*(c.tolist() for c in loops.flatten(*columns(rows, 3), placed, 3, -5)), strict=True)
    )
    for track in range(3):
        for now in range(-5, 26):
            open_spans = {i for i, (t, s, e) in enumerate(rows) if t == track and s <= now < e}
            so_far = [owner for t, start, owner in pieces if t == track and start <= now]
            assert so_far[-1] == max(open_spans - apart, default=-1)


@given(spans)
def test_cutting_repeats_leaves_each_moment_of_a_label_once(rows):
    def moments(start, end):
        return [
            (rows[i][0], i % 2, now) for i in range(len(rows)) for now in range(start[i], end[i])
        ]

    track, start, end = columns(rows, 3)
    repeats, until = loops.find_repeats(track, np.arange(len(rows)) % 2, start, end)
    later = start.copy()
    later[repeats] = until
    assert sorted(moments(later, end)) == sorted(set(moments(start, end)))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), max_size=30))
def test_exits_close_their_function_and_all_inside_it(records):
    stack, expected = [], [-1] * len(records)
    for i, (is_entry, function) in enumerate(records):
        if is_entry:
            stack.append(i)
        elif depths := [d for d, entry in enumerate(stack) if records[entry][1] == function]:
            while len(stack) > depths[-1]:
                expected[stack.pop()] = i
    is_entry, function = columns(records, 2)
    assert loops.pair_calls(is_entry > 0, function).tolist() == expected


@given(st.lists(st.tuples(st.integers(0, 2), small), max_size=20))
def test_running_max_restarts_in_each_group(rows):
    rows.sort(key=lambda row: row[0])
    expected = [max(v for g, v in rows[: i + 1] if g == group) for i, (group, _) in enumerate(rows)]
    assert loops.running_max(*columns(rows, 2)).tolist() == expected


@given(st.lists(st.tuples(st.integers(0, 3), small)).map(sorted), st.lists(st.tuples(small, small)))
def test_find_last(rows, queries):
    expected = [
        max((i for i, (g, v) in enumerate(rows) if g == group and v <= most), default=-1)
        for group, most in queries
    ]
    group, value = columns(rows, 2)
    for width in np.int32, np.int64:
        assert (
            loops.find_last(group.astype(width), value, *columns(queries, 2)).tolist() == expected
        )


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(1, 8), small), max_size=20))
def test_longest_paths_and_the_walk_back(edges):
    edges = sorted((edge for edge in edges if edge[0] < edge[1]), key=lambda edge: edge[1])

    def longest(node):
        return max((longest(s) + w for s, t, w in edges if t == node), default=0)

    source, target, weight = columns(edges, 3)
    distance, via = loops.longest_paths(source, target, weight, np.zeros(9, np.int64))
    assert distance.tolist() == [longest(node) for node in range(9)]
    walked = loops.walk_back(source, via, distance, [8])[0][::-1]
    assert weight[walked].sum() == longest(8)
    assert target[walked].tolist() == [8, *source[walked]][: len(walked)]

    def walk(node, after):
        goes_on = distance[node] > after and via[node] >= 0
        return [*walk(source[via[node]], after), via[node]] if goes_on else []

    after = distance // 2
    expected = [walk(node, after[node]) for node in range(9)]
    walked, counts = loops.walk_back(source, via, distance, range(9), after)
    assert walked.tolist() == [edge for own in expected for edge in own]
    assert counts.tolist() == list(map(len, expected))


@given(spans, st.booleans())
def test_a_span_takes_the_first_lane_in_which_it_nests_or_is_alone(rows, nests):
    lanes, holders = [], []
    for i, (group, start, end) in enumerate(rows):
        for lane in itertools.count():
            still_open = [
                j
                for j in range(i)
                if (rows[j][0], lanes[j]) == (group, lane) and rows[j][2] > start
            ]
            if not still_open or (nests and rows[still_open[-1]][2] >= end):
                lanes.append(lane)
                holders.append(max(still_open, default=-1))
                break
    found = loops.assign_lanes(*columns(rows, 3), np.full(len(rows), nests))
    assert [column.tolist() for column in found] == [lanes, holders]


@given(st.recursive(st.just([]), lambda tree: st.lists(tree, max_size=4), max_leaves=12))
def test_a_forest_is_entered_and_left_in_order(forest):
    holders, steps = [], []

    def walk(trees, holder):
        for tree in trees:
            holders.append(holder)
            steps.append(mine := len(holders) - 1)
            walk(tree, mine)
            steps.append(~mine)

    walk(forest, -1)
    assert loops.enter_and_leave(holders).tolist() == steps
