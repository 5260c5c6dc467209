"""Which trainer fits which kind of model. Those that need JAX load it when they are called."""

from collections.abc import Callable

from lmssn_train.identify import narx, weighted
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.lmssn import training as local_models
from lmssn_train.identify.recurrent import entry


def _with_encoder(job: Job) -> Outcome:
    from lmssn_train.identify.encoders import training

    return training.identify(job)


TRAINERS: dict[str, Callable[[Job], Outcome]] = {
    "lmssn": local_models.identify,
    "linear": local_models.identify,
    "narx": narx.identify,
    "nfir": narx.identify,
    "ssnn": weighted.identify,
    "pnlss": weighted.identify,
    "subnet": _with_encoder,
    "koopman": _with_encoder,
    "rnn": entry.identify,
    "lstm": entry.identify,
    "gru": entry.identify,
}
