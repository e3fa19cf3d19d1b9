"""Which signal of a condition variable a thread needed, although it did not have to wait for it.

Such a thread only takes the mutex, as any other does. So the evidence is in the counts. Signals are
taken for items, and the other threads' turns with the mutex for the taking of those items in order,
each its even share. If no turn ever comes before its item, the turns depend on the signals. A
producer's first turn comes before any signal of its consumer, so it does not depend on that. The
exception is a producer that has blocked on the condition: its queue is bounded, by as much as it was
ever ahead.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from longpole.formats.logs.image import Thread
from longpole.log_format import Flag, Record

_RECORDS = Record.LOCKED, Record.NOTIFIED, Record.WOKEN
_MOST_TURNS_A_SIGNAL = 3
"""A thread that takes the mutex more often is polling, or has other business with it."""


@dataclass(slots=True)
class _Turn:
    """One holding of a mutex. Its time is from after any wait on a condition variable."""

    time: int
    track: int
    waited_on: int = 0
    signalled: int = 0
    """Both are condition variables, or 0."""


class Notification(NamedTuple):
    time: int
    track: int
    is_broadcast: bool


class Need(NamedTuple):
    time: int
    track: int
    back: int
    """As in `Receives`."""


class HandOffs(NamedTuple):
    signals: list[Notification]
    needs: list[Need]


def hand_offs(threads: list[Thread]) -> Iterator[HandOffs]:
    """One for each condition variable whose signals somebody needed without waiting."""
    story, users = _Story(), [t for t in threads if len(t.log.rows(Record.LOCKED, Record.NOTIFIED))]
    if len(users) < 2:  # PyTorch's import signals a condition for each operator, to nobody.
        return
    for thread in users:
        story.read(thread)
    for (mutex, condition), signals in story.signals.items():
        if mutex in story.given_up or story.mutex_of.get(condition, mutex) != mutex:
            continue
        signals.sort()
        groups = _takers(story.turns[mutex], condition, signals)
        if needs := [need for turns in groups for need in _needs(turns, condition, signals)]:
            yield HandOffs(signals, needs)


class _Story:
    """What the threads of one image did with the mutexes that guard conditions."""

    def __init__(self) -> None:
        self.turns: dict[int, list[_Turn]] = defaultdict(list)
        self.signals: dict[tuple[int, int], list[Notification]] = defaultdict(list)
        self.mutex_of: dict[int, int] = {}
        """By condition variable, where a wait has shown it. A signal only suggests it."""
        self.given_up: set[int] = set()

    def read(self, thread: Thread) -> None:
        log, track = thread.log, thread.track
        notified = log.rows(Record.NOTIFIED)
        mutexes, rows = iter(log.numbers(notified).tolist()), log.rows(*_RECORDS)
        latest: dict[int, _Turn] = {}
        woken_by = 0
        columns = (column[rows].tolist() for column in (log.type, log.time, log.payload))
        for record, time, payload in zip(*columns, strict=True):
            flags, address = divmod(payload, 2**48)
            if record == Record.WOKEN:
                woken_by = address
            elif record == Record.NOTIFIED:
                mutex = next(mutexes)
                self.signals[mutex, address].append(
                    Notification(time, track, flags == Flag.BROADCAST)
                )
                if mutex not in latest:  # The probe did not know the mutex when this turn began.
                    latest[mutex] = self._new_turn(mutex, time, track)
                latest[mutex].signalled = latest[mutex].signalled or address
            elif flags == Flag.GAVE_UP:
                self.given_up.add(address)
            else:
                if flags != Flag.AFTER_WAIT or address not in latest:
                    latest[address] = self._new_turn(address, time, track)
                if flags == Flag.AFTER_WAIT:
                    latest[address].time, latest[address].waited_on = time, woken_by
                    self.mutex_of[woken_by] = address

    def _new_turn(self, mutex: int, time: int, track: int) -> _Turn:
        self.turns[mutex].append(turn := _Turn(time, track))
        return turn


def _takers(turns: list[_Turn], condition: int, signals: list[Notification]) -> list[list[_Turn]]:
    """The turns that may take what the signals announce, in groups that do the same thing.

    A pool's owner, for one, signals as it hands out a job, but not as it waits for the last result.
    """
    givers, counts = {signal.track for signal in signals}, Counter(turn.track for turn in turns)
    by_purpose = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn.time):
        if (
            turn.track not in givers
            and counts[turn.track] <= _MOST_TURNS_A_SIGNAL * len(signals) + 1
        ):
            by_purpose[turn.signalled].append(turn)
    waited = [{turn.waited_on for turn in group} - {0} for group in by_purpose.values()]
    is_known = any(condition in conditions for conditions in waited)
    return [
        _without_bystanders(group, condition, signals)
        for group, conditions in zip(by_purpose.values(), waited, strict=True)
        if condition in conditions or not (is_known or conditions)
    ]


def _without_bystanders(
    turns: list[_Turn], condition: int, signals: list[Notification]
) -> list[_Turn]:
    """If the threads that are known to wait on it account for every signal, the rest take none."""
    waiters = {turn.track for turn in turns if turn.waited_on == condition}
    theirs = [turn for turn in turns if turn.track in waiters]
    is_for_all = all(signal.is_broadcast for signal in signals)
    return theirs if len(theirs) >= len(signals) and not is_for_all else turns


def _needs(turns: list[_Turn], condition: int, signals: list[Notification]) -> Iterator[Need]:
    times = [signal.time for signal in signals]
    given = [bisect_right(times, turn.time) for turn in turns]
    taken = [-(-place * len(signals) // len(turns)) for place in range(1, len(turns) + 1)]
    lead = max(0, *(wanted - there for wanted, there in zip(taken, given, strict=True)))
    if lead and not any(turn.waited_on == condition for turn in turns):
        return
    takes_several = len(signals) >= 2 * len(turns)
    for turn, wanted, there in zip(turns, taken, given, strict=True):
        if wanted > lead and turn.waited_on != condition:
            back = there - (wanted - lead) + 1
            yield Need(turn.time, turn.track, 0 if takes_several and back == 1 else back)
