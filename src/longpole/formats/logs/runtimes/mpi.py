"""One rank's MPI operations: on which communicator each was, its number there, and what completed it."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from longpole.columns.dtypes import NEVER, NULL, signed
from longpole.formats.logs.image import Image
from longpole.formats.logs.runtimes.facts import Noted
from longpole.ingest.builder import Builder
from longpole.log_format import Fact
from longpole.model.synchronisation import Messages, Pattern
from longpole.units import count

Exchange = tuple[int, ...]
"""A communicator, and for a message its direction, peer and tag."""


class _Communicator(NamedTuple):
    """In one that joins two groups, the ranks of one group follow those of the other."""

    id: int
    rank: int
    size: int
    first_peer: int
    joins_groups: bool


@dataclass(slots=True)
class _Operation:
    pattern: Pattern
    communicator: _Communicator
    peer: int
    tag: int
    size: int
    posted: Noted
    done: Noted | None = None
    is_cancelled: bool = False
    times: int = 1
    """How many operations it stands for."""
    place: int = NEVER
    """Among those that one call tells of. The ones that fell into a gap come before its own."""

    @property
    def call(self) -> Noted | None:
        """The one in which it is shown. For a receive that was posted in a gap, that is its wait."""
        shown = self.posted if self.place == NEVER else self.done
        return shown if shown and shown.span >= 0 else None

    @property
    def is_numbered(self) -> bool:
        has_partner = self.pattern.is_collective or min(self.peer, self.tag) >= 0
        return has_partner and not self.is_cancelled

    @property
    def exchange(self) -> Exchange:
        """What it is numbered within."""
        if self.pattern.is_collective:
            return (self.communicator.id,)
        return self.communicator.id, int(self.pattern.is_send), self.peer, self.tag


def add(image: Image, noted: list[Noted], builder: Builder, earlier: Counter[Exchange]) -> None:
    """`earlier` counts the operations that were cut out of the logs."""
    rank = _RankState()
    for fact in noted:
        rank.take(fact)
    process = builder.processes[image.process]
    if rank.world:
        process.rank, process.world_size = rank.world.rank, rank.world.size
    if rank.operations:
        _add_messages(rank.operations, earlier, builder)
    if rank.strangers:
        builder.warn(
            "partly_recorded",
            f"rank {process.rank}: {count(rank.strangers, 'MPI operation')} used a communicator whose "
            "making was not seen, such as MPI_COMM_SELF or a session's. They are matched to none.",
            image.process,
        )


def still_needed(noted: list[Noted], dropped: Counter[Exchange]) -> list[Noted]:
    """The facts that later ones build on. The other operations are counted in `dropped`."""
    rank = _RankState()
    for fact in noted:
        rank.take(fact)
    pending = {id(op): op for queue in rank.pending.values() for op in queue}
    for op in rank.operations:
        if id(op) not in pending and op.is_numbered and op.pattern is not Pattern.PROBE:
            dropped[op.exchange] += op.times
    made = [fact for fact in noted if fact.fact == Fact.COMMUNICATOR]
    return made + [op.posted for op in [*rank.prepared.values(), *pending.values()]]


class _RankState:
    def __init__(self) -> None:
        self.world: _Communicator | None = None
        self.operations: list[_Operation] = []
        self.strangers = 0
        self._communicators: dict[int, _Communicator] = {}
        self._made: Counter[object] = Counter()
        self.prepared: dict[int, _Operation] = {}
        # Sends that are complete at once all share one handle.
        self.pending: dict[int, deque[_Operation]] = defaultdict(deque)

    def take(self, fact: Noted) -> None:
        (request,) = fact.numbers(1)
        if fact.fact == Fact.COMMUNICATOR:
            self._make(*fact.numbers(6))
        elif fact.fact in (Fact.POSTED, Fact.PREPARED):
            self._post(fact, *fact.numbers(6))
        elif fact.fact in (Fact.MISSED, Fact.UNSEEN):
            self._catch_up(fact, *fact.numbers(6))
        elif fact.fact == Fact.RESTARTED and request in self.prepared:
            self._begin(replace(self.prepared[request], posted=fact), request)
        elif fact.fact == Fact.COMPLETED and self.pending.get(request):
            self._complete(self.pending[request].popleft(), fact)
        elif fact.fact == Fact.ABANDONED:
            self.prepared.pop(request, None)
            if self.pending.get(request):
                self.pending[request].popleft()

    def _make(
        self, handle: int, members: int, rank: int, size: int, others: int, other_size: int
    ) -> None:
        """Its members make the communicators of one group in the same order, so that tells them apart."""
        if not (0 <= rank < size < 2**30 and 0 <= other_size < 2**30):  # A size of 0 frees it.
            self._communicators.pop(handle, None)
            return
        groups = min(members, others), max(members, others)
        self._made[groups] += 1
        digest = hashlib.sha256(repr((groups, self._made[groups])).encode()).digest()
        id = int.from_bytes(digest[:5], "big")
        own, peers = (other_size, 0) if members > others else (0, size if other_size else 0)
        self._communicators[handle] = _Communicator(
            id, own + rank, size + other_size, peers, other_size > 0
        )
        self.world = self.world or self._communicators[handle]

    def _post(
        self, fact: Noted, pattern: int, handle: int, peer: int, tag: int, size: int, request: int
    ) -> None:
        if handle not in self._communicators or not 0 < pattern <= len(Pattern):
            self.strangers += 1
            return
        operation = _Operation(Pattern(pattern), self._communicators[handle], peer, tag, size, fact)
        if fact.fact == Fact.PREPARED:
            self.prepared[request] = operation
        else:
            self._begin(operation, request)

    def _catch_up(
        self, fact: Noted, pattern: int, handle: int, peer: int, tag: int, number: int, request: int
    ) -> None:
        if handle not in self._communicators or not (
            0 < pattern <= len(Pattern) and 0 < number < 2**48
        ):
            return
        operation = _Operation(Pattern(pattern), self._communicators[handle], peer, tag, -1, fact)
        if fact.fact == Fact.MISSED:
            self.operations.append(replace(operation, times=number, place=0))
        elif request:
            self._begin(replace(operation, place=number), request)

    def _begin(self, operation: _Operation, request: int) -> None:
        self.operations.append(operation)
        if request:
            self.pending[request].append(operation)
        else:
            operation.done = operation.posted

    def _complete(self, operation: _Operation, fact: Noted) -> None:
        _, source, tag, is_cancelled = fact.numbers(4)
        operation.done = fact
        operation.is_cancelled = bool(is_cancelled) and not operation.pattern.is_collective
        if operation.pattern is Pattern.RECEIVE:
            operation.peer, operation.tag = source, tag


def _add_messages(
    operations: list[_Operation], numbers: Counter[Exchange], builder: Builder
) -> None:
    """Number each operation within its channel.

    Messages between two ranks with one tag never overtake each other, so the two ends pair up by
    that.
    """
    positions: Counter[int] = Counter()
    rows = []
    for op in sorted(operations, key=lambda op: (op.posted.start, op.place)):
        if op.is_cancelled:  # It took nothing, and no send has this tag. Its wait needs no partner.
            op = replace(op, pattern=Pattern.PROBE, peer=-1, tag=-1, size=-1)
        elif not op.is_numbered:
            continue
        pattern, comm = op.pattern, op.communicator
        number = numbers[op.exchange]
        numbers[op.exchange] += op.times * (pattern is not Pattern.PROBE)
        if call := op.call:
            span = call.span
            pattern = Pattern.LOOSE if pattern.is_collective and comm.joins_groups else pattern
            done = op.done.correlation - call.correlation if op.done else NULL
            where = comm.id, comm.rank, comm.size, signed(comm.first_peer + op.peer), op.tag
            rows.append((span, positions[span], pattern, *where, op.size, number, done))
            positions[span] += 1
    columns = np.array(rows, np.int64).reshape(-1, len(Messages.names())).T
    builder.add_details(Messages.of(**dict(zip(Messages.names(), columns, strict=True))))
