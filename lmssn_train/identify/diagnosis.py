"""What a fit says of its result: the errors to expect, and why a model must not be used."""

from collections.abc import Iterator, Mapping, Sequence

from lmssn_train.identify.held_out import Score
from lmssn_train.identify.inspection import Loop

UNSETTLED = (
    "with constant inputs the model oscillates or diverges, or it never forgets its initial state; "
    "check whether the plant does the same"
)
_SLOW = 30  # independent samples; with fewer, the error is a drift and no noise


def harmful(loops: Sequence[Loop], scores: Mapping[int, Score]) -> list[Loop]:
    """Where a free run is about as good as a prediction one step ahead, no feedback has misled it."""
    return [loop for loop in loops if loop.output in scores and scores[loop.output].error > 2 * loop.prediction_error]


def failures(
    scores: Mapping[int, Score], loops: Sequence[Loop], inputs: Sequence[str], outputs: Sequence[str]
) -> Iterator[str]:
    unstable = {loop.output: loop for loop in loops if loop.unstable_pole}
    for i, name in enumerate(outputs):
        if i in unstable:
            yield (
                f"{name} is unstable, with a pole near {unstable[i].unstable_pole:.4g}, and only feedback to "
                f"{inputs[unstable[i].input]} keeps it bounded; a free run cannot identify such a plant, so model the "
                "closed loop, with the setpoint as the input"
            )
        elif i in scores and not (scores[i].beats_the_mean and scores[i].beats_chance):
            rival = "chance" if scores[i].beats_the_mean else "its mean"
            cause = "it drifts for a reason that no input shows" if scores[i].independent < _SLOW else "it is noise"
            yield (
                f"on held-out data, {name} is predicted no better than by {rival}; "
                f"probably {cause}, or an input that drives it is missing"
            )


def warnings(
    sines: Sequence[int], loops: Sequence[Loop], sound: bool, inputs: Sequence[str], outputs: Sequence[str]
) -> Iterator[str]:
    for i in sines:
        yield (
            f"the input {inputs[i]} is a single sine, from which no model can be identified: it will hold at "
            "that frequency and amplitude only; record steps, a multisine or a sweep"
        )
    for loop in loops:
        if not loop.unstable_pole:
            yield (
                f"the past of {outputs[loop.output]} predicts the input {inputs[loop.input]}, as under feedback; a "
                "free run cannot tell the plant from its controller, so the model holds under that controller only"
            )
    if not sound:
        yield UNSETTLED
