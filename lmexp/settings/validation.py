"""How a setting is declared, and how a bad value is explained."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lmexp.errors import LmexpError
from lmexp.settings.values import Config, Flat

RULES = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Int = Annotated[int, BeforeValidator(_number)]
Float = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Float, Field(gt=0)]


def setting(text: str, *, before: object = ..., **limits: Any) -> Any:
    """`before` is the value that reproduces the runs stored before this setting existed."""
    return Field(before, description=text, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", **RULES)

    @classmethod
    def former_values(cls) -> Flat:
        return {key: field.default for key, field in _fields(cls) if not field.is_required()}


S = TypeVar("S", bound=Settings)


def _fields(kind: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in kind.model_fields.items():
        if field.description:
            yield prefix + name, field
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _fields(field.annotation, f"{name}.")


def described(kind: type[Settings]) -> dict[str, str]:
    return {key: field.description for key, field in _fields(kind)}


def reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "it")


def validated(kind: type[S], values: Config) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem, why = error.errors()[0], reason(error)
    helps, path = described(kind), [str(part) for part in problem["loc"]]
    # Below a setting, pydantic's path goes on with the member of a union that it tried.
    depth = 1 if path and path[0] in helps else 2
    key = ".".join(path[:depth])
    if problem["type"] == "missing":
        raise LmexpError(f"{key} is not set. Give it a value, as in {key}=VALUE.")
    if key in helps:
        raise LmexpError(f"{key}={problem['input']} is not valid: {why}. {key}: {helps[key]}.")
    where = f"{key}: " if key else ""
    raise LmexpError(f"Invalid settings: {where}{why}.")
