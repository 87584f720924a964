"""A dataclass as one flat buffer, because every array in a Flower message costs several HTTP requests."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import GetPydanticSchema, PlainSerializer, PlainValidator, TypeAdapter, ValidationInfo
from pydantic_core import core_schema

T = TypeVar("T")

Arrays = Mapping[str, NDArray[Any]]


def _set_aside(array: NDArray[Any], info: Any) -> str:
    info.context[name := str(len(info.context))] = np.require(array, requirements="C")
    return name


def _take_up(name: str, info: ValidationInfo) -> Any:
    assert info.context
    return info.context[name]


Array = Annotated[NDArray[Any], PlainValidator(_take_up), PlainSerializer(_set_aside)]
"""The type of a field that holds an array."""


def sent_as(form: Any, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> GetPydanticSchema:
    """Annotates a field whose value travels as the type `form`."""

    def schema(_: Any, handler: Any) -> core_schema.CoreSchema:
        sent = handler.generate_schema(form)
        writer = core_schema.plain_serializer_function_ser_schema(write, return_schema=sent)
        return core_schema.no_info_after_validator_function(read, sent, serialization=writer)

    return GetPydanticSchema(schema)


def pack(value: object) -> bytes:
    arrays: dict[str, NDArray[Any]] = {}
    fields = _adapter(type(value)).dump_json(value, context=arrays)  # type: ignore[arg-type]
    return safetensors.numpy.save({"fields": np.frombuffer(fields, np.uint8), **arrays})


def unpack(kind: type[T], packed: bytes) -> T:
    arrays = safetensors.numpy.load(packed)
    value: T = _adapter(kind).validate_json(arrays["fields"].tobytes(), context=arrays)  # type: ignore[arg-type]
    return value


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
