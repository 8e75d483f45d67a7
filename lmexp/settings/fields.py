"""What settings are declared with, and how a bad value is explained."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lmexp.errors import LmexpError

Value = bool | int | float | str | None
Flat = dict[str, Value]  # settings as on the command line: {"data.path": "towns.txt"}
Config = Mapping[str, Any]  # settings as Hydra composes them: nested, and not yet validated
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


S = TypeVar("S", bound=Settings)


def flatten(nested: Config, prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Value]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        parent = nested.setdefault(group, {}) if group else nested
        parent[name] = value
    return nested


def _fields(kind: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in kind.model_fields.items():
        if field.description:
            yield prefix + name, field
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _fields(field.annotation, f"{name}.")


def described(kind: type[Settings]) -> dict[str, str]:
    """Each setting's line of help."""
    return {key: field.description for key, field in _fields(kind)}


def former_values(kind: type[Settings]) -> Flat:
    return {key: field.default for key, field in _fields(kind) if not field.is_required()}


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
