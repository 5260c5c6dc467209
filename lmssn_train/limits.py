"""The sizes past which a request is refused. They are far above real use."""

from lmssn_codegen.errors import InputError

TEXT_FILE_BYTES = 2 * 2**30
MODEL_FILE_BYTES = 64 * 2**20
COLUMNS = 100_000  # in one file
VALUES = 500_000_000  # samples times channels, read from one file
INPUTS = 64
OUTPUTS = 32
ORDER = 32
DELAY = 1_000
PARAMETERS = 5_000  # of local models or polynomials
UNITS = 256  # in a layer of a neural network
LAYERS = 8
NETWORK_PARAMETERS = 200_000
HISTORY = 1_000  # past samples that an encoder or a regressor holds
FRAME_SIDE = 1_024
DEGREE = 9
SUBSTEPS = 16
DESIGNED_VALUES = 50_000_000  # of a test signal
LEVELS = 50_000  # of a test signal, where a model chooses them


def check(what: str, count: float, limit: int) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,.0f} is above the limit of {limit:,}")
