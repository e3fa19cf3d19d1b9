"""What the watcher itself costs, and how that is priced. Made states have times in us."""

from types import SimpleNamespace

import numpy as np

from longpole.formats.logs.kernel.costs import Units, of_watching
from longpole.formats.logs.kernel.file import TABLES, KernelFile
from longpole.formats.logs.kernel.format import Content, Source
from longpole.model.synchronisation import State, ThreadStates
from support.traces import US
from support.watched import watched

COUNT_NAPS = "sleep 1.5; cd /proc/$PPID/task; for t in *; do [ $t = $PPID ] || cat $t/status; done"
"""Of the launcher's threads but the first, which leaves the watcher."""


def test_the_watcher_wakes_less_often_while_no_thread_blocks(tmp_path):
    trace, printed = watched(tmp_path, "polls", "sh", "-c", COUNT_NAPS)
    lines = map(str.split, printed.splitlines())
    (naps,) = [int(words[1]) for words in lines if words[0] == "voluntary_ctxt_switches:"]
    # At its usual pace it would wake 750 times in the sleep alone.
    lasted_ms = (trace.end_ns - trace.start_ns) / 1e6
    assert 10 < naps < 350 + (lasted_ms - 1500)


def price(starts, length, sources=Source.SWITCHES, gaps=()):
    """Of one thread that runs for a while from each start, without what its creation cost."""
    tables = {content: np.zeros(0, dtype) for content, dtype in TABLES.items()}
    for content in Content.PROCESS, Content.THREAD:
        tables[content] = np.zeros(1, TABLES[content])
    gaps = [(start * US, end * US, -1) for start, end in gaps]
    tables[Content.LEFT_OUT] = np.array(gaps, TABLES[Content.LEFT_OUT])
    file = KernelFile(
        SimpleNamespace(sources=sources), {}, set(), [], 0, range(0), *tables.values()
    )
    start = np.array(starts) * US
    states = ThreadStates.of(
        track=0, start=start, end=start + length * US, state=State.RUNNING, cpu=0
    )
    no_samples = np.zeros(1, np.int64)
    return (
        of_watching(file, states, no_samples) - of_watching(file, states.take(slice(0)), no_samples)
    )[0]


def test_the_sampling_timer_costs_only_where_a_core_was_idle_before():
    sampled, starts = Source.SWITCHES | Source.SAMPLES, range(0, 10_000, 100)
    with_naps = price(starts, 50, sampled) - price(starts, 50)
    without = price(starts, 100, sampled) - price(starts, 100)
    assert with_naps == 100 * without
    assert Units().interrupt / 3 < without < Units().interrupt


def test_switches_that_gaps_left_out_cost_as_much_as_if_they_were_recorded():
    """From 1000 on, one run in ten is in a window."""
    every = range(1, 101_000, 100)
    gaps = [(start, start + 900) for start in range(1000, 101_000, 1000)]
    seen = [start for start in every if not any(a < start < b for a, b in gaps)]
    assert len(seen) == 110
    assert abs(price(seen, 99, gaps=gaps) / price(every, 99) - 1) < 0.001
