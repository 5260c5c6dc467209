"""From standardised data to a recurrent network, with a linear model to fall back on."""

from lmssn_train.identify.job import Job, Outcome, neural_extra
from lmssn_train.identify.lmssn.starts import fallback


def identify(job: Job) -> Outcome:
    with neural_extra(f"--model {job.options.model}"):
        from lmssn_train.identify.recurrent.training import train

    base = fallback(job)
    return Outcome(train(job), base, job.given_delays)
