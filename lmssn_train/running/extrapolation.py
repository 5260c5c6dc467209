"""The part of a step that tells when the model has left its training data, and for how long that shows."""

from functools import lru_cache

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Value
from lmssn_codegen.ir.program import Status
from lmssn_train.model import region
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import bounds, standardised
from lmssn_train.running.scaling import names
from lmssn_train.running.simulators import simulator_of

# A point is far from the data past this distance, until it is back at 1. Data may rest at 1, as a switch does.
FAR = 1 + 1 / 32
_FARTHEST = 15  # a bound on distances, for their integer format
_STEPS_PER_DISTANCE = 32  # of aftereffect, for each step at a distance of 1 beyond the edge
_LONGEST_DECAY = 4000  # steps
_DECAYED = 0.05  # of the largest effect of an excursion
_EXCURSIONS = 5


def input_distances(inputs: Value, model: Identified) -> Value:
    """Of each present input, which are flagged at once."""
    builder = inputs.builder
    builder.begin("Extrapolation check of the inputs", "input_distance = |u - centre| * range_gain")
    description = "of each input from the middle of its trained range in the last step; above 1 it is outside"
    across = _across(inputs, model.input_box, "input")
    distances = builder.observe("input_distance", description, across, 0, _FARTHEST)
    builder.flag(Status.INPUT_RANGE, (distances.max().named("farthest_input") > 1.0).named("input_outside"))
    return distances


def box_distance(present: Value, arriving: Value, model: Identified) -> Value:
    """Of the inputs as they arrive after their dead times. `present` are the `input_distances`."""
    builder = present.builder
    builder.begin("Extrapolation check of the inputs after their dead times")
    distances = [present[i] for i in range(len(present))]
    late = [i for i, signal in enumerate(model.inputs) if signal.delay]
    if late:
        across = _across(arriving[late], model.input_box[:, late], "delayed_input").named("delayed_input_distance")
        for position, i in enumerate(late):
            distances[i] = across[position]
    switches = [each for each, signal in zip(distances, model.inputs, strict=True) if signal.is_switch]
    others = [each for each, signal in zip(distances, model.inputs, strict=True) if not signal.is_switch]
    if switches:  # which always rest at the edge, so they count only beyond it
        farthest = builder.concatenate(switches).max().named("farthest_switch")
        others.append((farthest > 1.0).select(farthest, 0.0).named("switch_distance"))
    return builder.concatenate(others).max().named("box_distance")


def state_distance(x: Value, model: Identified) -> Value:
    x.builder.begin("Extrapolation check of the states", "state_distance = max |x - centre| * range_gain")
    distance = _across(x, model.stage.state_range, "state").max().named("state_distance")
    x.builder.flag(Status.STATE_RANGE, (distance > 1.0).named("state_outside"))
    return distance


def region_distance(u: Value, distances: list[Value], model: Identified) -> Value:
    """The largest of these distances and of those towards the faces, which take the standardised inputs `u`."""
    builder = u.builder
    builder.begin("Extrapolation check: distance from the training data", "distance = max(inputs, states, faces u)")
    if len(model.faces):
        relations = [region.relation(face, names(model.inputs)) for face in model.faces]
        listed = "; ".join(f"{i}: {relation}" for i, relation in enumerate(relations))
        description = f"above 1, these inputs did not occur together in training. {listed}"
        beyond = u.affine(model.faces, np.zeros(len(model.faces)), "face", relations)
        faces = builder.observe("face_distance", description, beyond, -_FARTHEST, _FARTHEST)
        distances = [*distances, faces.max().named("farthest_face")]
    description = "from the middle of the trained region in the last step; 1 is its edge"
    return builder.observe("distance", description, builder.concatenate(distances).max(), 0, _FARTHEST)


def far_from_data(distance: Value, model: Identified) -> tuple[Value, Value]:
    """Whether the model is outside its region or still shows that it was, and for how many steps it will.

    The farther and the longer it was out, the longer the flag stays, up to the time that the model takes to forget.
    """
    builder = distance.builder
    equation = f"aftereffect += outside ? 1 + {_STEPS_PER_DISTANCE} (distance - 1) : -1, from 0 to the decay time"
    builder.begin("Extrapolation check: aftereffect of an excursion", equation)
    description = "the steps for which an excursion from the training data is still flagged"
    stored = builder.state("aftereffect", description, [0.0], [[0], [_LONGEST_DECAY + 1]], "word")
    threshold = builder.tunable(FAR, "far_threshold", "The distance that is far from the training data", (1, 4))
    outside = (distance > (stored > 0.5).select(1.0, threshold).named("edge")).named("outside")
    growth = (distance - (1 - 1 / _STEPS_PER_DISTANCE)) * _STEPS_PER_DISTANCE
    longest = builder.constant(longest_aftereffect(model), "longest_aftereffect")
    aftereffect = builder.update(stored, (stored + outside.select(growth, -1.0)).clamp(0.0, longest))
    flagged = (aftereffect > 0.5).named("far_from_data")
    builder.flag(Status.FAR_FROM_DATA, flagged)
    return flagged, aftereffect


def longest_aftereffect(model: Identified) -> int:
    """In steps. The last one outside counts too."""
    return decay_steps(model) + 1


def _across(values: Value, ends: Array, name: str) -> Value:
    """0 in the middle between the ends, and 1 at either."""
    centre = values.builder.constant(ends.mean(axis=0), f"{name}_centre")
    return abs((values - centre) * values.builder.constant(2 / np.ptp(ends, axis=0), f"{name}_range_gain"))


@lru_cache(maxsize=16)
def decay_steps(model: Identified) -> int:
    """How long the effect of inputs at their limits takes to decay in the outputs: the median of a few excursions."""
    random = np.random.default_rng(0)
    corners = standardised(bounds(model.inputs), model.inputs)
    excursions = np.where(random.random((_EXCURSIONS, len(model.inputs))) < 0.5, *corners)
    length = 128
    while True:
        steps = int(np.median([_decay(model, excursion, length) for excursion in excursions]))
        if steps < length / 2 or length > _LONGEST_DECAY:
            break
        length *= 2
    if not model.faces_after_delay:  # such faces see an excursion before the dynamics do
        steps += max(signal.delay for signal in model.inputs)
    return min(steps, _LONGEST_DECAY)


def _decay(model: Identified, excursion: Array, length: int) -> int:
    """Beside a run that stays at the mean inputs."""
    simulator = simulator_of(model.dynamics)
    calm = np.zeros((2 * length, len(excursion)))
    disturbed = calm.copy()
    disturbed[:length] = excursion
    outputs = [simulator.simulate(u, model.stage.initial_state.astype(float))[1] for u in (calm, disturbed)]
    effect = np.abs(outputs[1] - outputs[0]).max(axis=1)[length - 1 :]
    return int(np.flatnonzero(effect > _DECAYED * effect.max()).max(initial=0))
