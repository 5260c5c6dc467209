"""From standardised data to a recurrent network, with a linear model to fall back on."""

from collections.abc import Sequence

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.optimise.objective import Workers
from lmssn_train.options import FitOptions
from lmssn_train.search.race import Outcome
from lmssn_train.search.starts import Start, Starts
from lmssn_train.training_data import FOLDS, TrainingData

_BASE_ORDER, _BASE_SAMPLES = 3, 40_000
_TRAINING_SHARE = 0.92  # of a time limit


def identify_network(
    data: TrainingData, options: FitOptions, names: tuple[Sequence[str], Sequence[str]], workers: Workers, began: float
) -> Outcome:
    try:
        from lmssn_train.recurrent.training import train
    except ImportError as error:
        raise InputError(
            f'--model {options.model} needs {error.name}: pip install ".[neural]" in the lmssn folder'
        ) from error

    delays = tuple((options.delays or {}).get(name, 0) for name in names[0])
    starts = Starts(data.thinned(_BASE_SAMPLES), FitOptions(model="linear", selection="bic"), names, workers)
    base = starts.from_linear(Start(starts.linear(_BASE_ORDER, delays, thorough=False), delays)).sizes[0].stage
    divided = data if data.validation else data.fold(FOLDS - 1)
    stage, stopped = train(
        divided.with_delays(delays), options, workers, began + _TRAINING_SHARE * (options.time_limit or np.inf)
    )
    return Outcome(stage, [], base, delays, "validation", 0.25, stopped, True)
