"""Which trainer fits which kind of model."""

from collections.abc import Callable

from lmssn_train.identify import first_weights, narx
from lmssn_train.identify.job import Job, Outcome, neural_extra
from lmssn_train.identify.lmssn import training as local_models
from lmssn_train.identify.weighted import FromLinear


def _recurrent(job: Job) -> Outcome:
    with neural_extra(f"--model {job.options.model}"):
        from lmssn_train.identify import recurrent
    return recurrent.identify(job)


TRAINERS: dict[str, Callable[[Job], Outcome]] = {
    "lmssn": local_models.identify,
    "linear": local_models.identify,
    "narx": narx.identify,
    "nfir": narx.identify,
    "ssnn": FromLinear(first_weights.ssnn, probes_order=True),
    "subnet": FromLinear(first_weights.subnet, probes_order=True),
    "koopman": FromLinear(first_weights.koopman, probes_order=True),
    "pnlss": FromLinear(first_weights.pnlss),  # polynomials grow too fast with the order
    "rnn": _recurrent,
    "lstm": _recurrent,
    "gru": _recurrent,
}
