"""What removing the long pole would gain. Much time on the path is no promise of any."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from longpole.answers.chosen import Chosen
from longpole.answers.path.pole import Pole
from longpole.columns.arrays import sum_by
from longpole.graph import cut_waits
from longpole.graph.delays import NO_WORK, Delay, path_labels
from longpole.graph.dependencies import dependencies
from longpole.graph.route import Route
from longpole.model.events import Label
from longpole.model.trace import Trace
from longpole.predict.forecast import Forecast, RunUpTo
from longpole.runtimes.names import shortened
from longpole.units import duration, share

_ALMOST_NOTHING = 0.1
"""Of the long pole's own time on the path."""
_WITH_CALLEES = 1.1
_MAY_BE_WAITS = str(Delay.HOST), str(Delay.WAIT)


@dataclass(frozen=True)
class Gain:
    gain_ns: int
    measured_ns: int
    whole: str
    """What was measured, in words."""
    is_mostly_ours: bool
    """Whether it gains little because most of the long pole's time is what recording added."""
    is_almost_nothing: bool
    """For any other reason."""
    successor: Label | None
    """If it gains almost nothing: the largest work on the path without it."""

    @classmethod
    def of(cls, trace: Trace, chosen: Chosen | None, top: Pole) -> Gain:
        """The gain on the chosen ranges, or else on the whole run."""
        return cls._in(Forecast(trace, chosen), "the ranges' time" if chosen else "the run", top)

    @classmethod
    def up_to(cls, trace: Trace, route: Route, top: Pole) -> Gain:
        """How much sooner the route would get to its end, where the rest of the run is not known."""
        extent = RunUpTo(dependencies(trace), trace.thread_of[route.track[-1:]], route.end[-1:])
        return cls._in(Forecast(trace, extent), "the run up to the window's end", top)

    @classmethod
    def _in(cls, forecast: Forecast, whole: str, top: Pole) -> Gain:
        trace, removal = forecast.trace, [top.removal(forecast.trace)]
        outcome, measured = forecast.outcome(removal), forecast.measured_ns
        gain, successor, half = measured - outcome.time_ns, None, top.time_ns / 2
        is_mostly_ours = gain < half < forecast.overhead_ns
        is_mostly_ours = is_mostly_ours and forecast.gain_as_recorded(removal) - gain > half
        if is_almost_nothing := not is_mostly_ours and gain < _ALMOST_NOTHING * top.time_ns:
            successor = _largest_work(trace, forecast.route(outcome))
        return cls(gain, measured, whole, is_mostly_ours, is_almost_nothing, successor)

    @property
    def is_in_doubt(self) -> bool:
        """Whether all that stands in the way is time that may be a wait for the long pole."""
        return self.successor is not None and self.successor.name in _MAY_BE_WAITS

    @property
    def amount(self) -> str:
        return f"{duration(self.gain_ns)}, {share(self.gain_ns, self.measured_ns)} of {self.whole}"

    def in_words(self, top: Pole, has_device_work: bool) -> str:
        what = f"`{shortened(top.label.name)}`" if top.phase else "it"
        if not top.phase and not top.within and top.inclusive_ns > _WITH_CALLEES * top.time_ns:
            what += " with all that it calls"
        elif has_device_work:
            what += " with its device work"
        why = ", as most of its time is what recording added" * self.is_mostly_ours
        return f"Removing {what} would gain {self.amount}{why}."

    def in_vain(self) -> Iterator[str]:
        amount = f"only {self.amount}" if self.gain_ns > 0 else "nothing"
        if self.successor and self.successor.name == str(Delay.WAIT):
            yield (
                f"Removing it would gain {amount} if an unexplained wait beside it is for something "
                "else, and more if that is a wait for it. The trace does not say which."
            )
            return
        if self.is_in_doubt:
            yield (
                f"Removing it would gain {amount} if another thread's untraced time beside it is "
                "work, and more if that is a wait for it. The trace does not say which."
            )
            return
        yield f"Removing it would gain {amount}, as other work beside it takes about as long."
        if self.successor:
            yield f"The path would then be led by {shortened(self.successor.name)}."


def _largest_work(trace: Trace, route: Route) -> Label | None:
    labels = path_labels(trace)
    if cut_waits.lead(trace, route):
        return labels[Delay.WAIT.index(trace)]
    time = sum_by(route.label, route.duration, len(labels))
    largest = (labels[index] for index in np.argsort(-time, kind="stable") if time[index])
    return next((label for label in largest if label.name not in NO_WORK), None)
