"""Array types. Those in a file are stored as nested lists and checked when read."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, GetPydanticSchema
from pydantic_core import core_schema

Array = NDArray[Any]


def _stored_as(nested_list: Any) -> GetPydanticSchema:
    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_after_validator_function(
            np.array,
            handler(nested_list),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda array: array.tolist()),
        )
    )


Vector = Annotated[Array, _stored_as(list[FiniteFloat])]
Matrix = Annotated[Array, _stored_as(list[list[FiniteFloat]])]
Tensor = Annotated[Array, _stored_as(list[list[list[FiniteFloat]]])]
Numbers = Annotated[Array, _stored_as(list[int | FiniteFloat] | list[list[int | FiniteFloat]])]
