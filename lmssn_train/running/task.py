"""A model in a task that is faster than its sample time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Status
from lmssn_train import limits
from lmssn_train.data.sampling import calls_per_sample
from lmssn_train.model.signals import bounds
from lmssn_train.running import scaling

_MOST_CALLS = 10_000  # in one sample; an int16 counts them


def calls_in_a_sample(dt: float | None, task: float | None) -> int:
    if task is None:
        return 1
    if dt is None:
        raise InputError("--task needs the model's sample time, which is unknown; fit it with --dt")
    calls = calls_per_sample(dt, task)
    limits.check("calls of the task in one sample", calls, _MOST_CALLS)
    return calls


class TaskBuilder(Builder):
    """Builds a step that is called `calls` times in each sample. The first of those calls is due.

    With one call, none of its methods adds anything to the step.
    """

    def __init__(self, inputs: Sequence[Port], calls: int) -> None:
        super().__init__(inputs)
        self.calls = calls
        self._held_flags: list[tuple[Status, Value]] | None = None  # a list inside `when_due`
        if calls > 1:
            self.begin("Task", f"The model steps in one of {calls} calls. In the others, its results are held.")
            waiting = self.state("calls_to_wait", "until the model's next step", [0.0], [[0], [calls]], "whole")
            left = waiting.clamp(0.0, calls - 1.0).named("calls_left")
            self._due = (left < 1.0).named("step_due")
            self.update(waiting, self._due.select(calls - 1.0, left - 1.0))

    @contextmanager
    def when_due(self) -> Iterator[None]:
        """The other calls skip what is built inside, and repeat its flags."""
        if self.calls == 1:
            yield
            return
        held: list[tuple[Status, Value]] = []
        self._held_flags = held
        with self.only_if(self._due):
            yield
        self._held_flags = None
        self.begin("Results of the model's last step")
        for bit, stored in held:
            self.flag(bit, stored > 0.0)

    def flag(self, bit: Status, condition: Value) -> None:
        if self._held_flags is None:
            super().flag(bit, condition)
            return
        name = f"held_{str(bit.name).lower()}"
        state = self.state(name, "1 if the model's last step set this status bit", [0.0], [[0], [1]], "whole")
        self._held_flags.append((bit, self.update(state, condition.select(1.0, 0.0))))

    def held(self, outputs: Value, ports: Sequence[Port]) -> Value:
        """Keep the outputs that were computed when due, for the other calls."""
        if self.calls == 1:
            return outputs
        ends = np.transpose([port.limits for port in ports])
        return self.update(self.state("task_output", "of the model's last step", ends.mean(axis=0), ends), outputs)

    def saturated(self, held: Value, ports: Sequence[Port]) -> Value:
        """Held outputs, made safe from any bit pattern in the state. No computed output gets this far."""
        if self.calls == 1:
            return held
        reach = 4 * np.abs([port.limits for port in ports]).max(axis=1)
        return held.clamp(*scaling.ends(self, np.outer([-1, 1], reach), "task_output")).named("repeated_output")

    def averaged(self, present: Value, previous: Value, signals: scaling.Signals) -> Value:
        """The mean of the inputs since the model's last step.

        It is summed as a difference from the present input, so that a constant input comes out exactly.
        """
        if self.calls == 1:
            return present
        self.begin("Mean of the inputs over a sample", "mean = u + sum(earlier u - u) / calls")
        reach = np.outer([-1, 1], np.ptp(bounds(signals), axis=0))
        count = self.state("calls_summed", "since the model's last step", [0.0], [[0], [self.calls]], "whole")
        total = self.state("input_surplus", "of the earlier inputs over the last, per call", 0 * reach[0], reach)
        summed = count.clamp(0.0, self.calls - 1.0).named("earlier_calls")
        change = (previous.clamp(*scaling.limits(self, signals, "previous_input")) - present).named("input_fall")
        surplus = total.clamp(*scaling.ends(self, reach, "input_surplus")) + summed * (1 / self.calls) * change
        self.update(count, self._due.select(0.0, summed + 1.0))
        self.update(total, self._due.select(0.0, surplus.named("surplus")))
        means = [signal.mean for signal in signals]
        mean = self.past_inputs("mean_input", "over the sample so far", means, range(len(signals)))
        return self.update(mean, present + surplus).clamp(*scaling.limits(self, signals, "mean_input"))

    def latest(self, readings: Value, invalid: Value, reach: float) -> tuple[Value, Value]:
        """The last valid readings since the model's last step, within `reach` of 0, and whether there was none."""
        if self.calls == 1:
            return readings, invalid
        zeros = np.zeros(len(readings))
        kept = self.state("last_reading", "of each sensor, standardised", zeros, [zeros - reach, zeros + reach])
        fresh = self.state("reading_fresh", "1 if the model has not used it", zeros, [zeros, zeros + 1], "whole")
        ends = scaling.ends(self, np.array([-reach, reach]), "last_reading")
        readings = self.update(kept, invalid.select(kept, readings).clamp(*ends))
        available = invalid.select(fresh.clamp(0.0, 1.0), 1.0).named("reading_available")
        self.update(fresh, self._due.select(0.0, available))
        return readings, available < 1.0
