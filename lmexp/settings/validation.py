"""How a setting is declared, and how a bad value is explained."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from lmexp.errors import LmexpError
from lmexp.settings.values import Config, Flat

# Hydra reads data.path=2017 as a number, so a setting of text has to accept numbers.
RULES = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def _refuse_bool(value: object) -> object:
    """Keep pydantic from reading steps=true as steps=1."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Int = Annotated[int, BeforeValidator(_refuse_bool)]
Float = Annotated[float, BeforeValidator(_refuse_bool)]
Positive = Annotated[Float, Field(gt=0)]


def setting(help_text: str, *, before: object = ..., **limits: Any) -> Any:
    """Declare a setting. Its default is in conf/, and not here.

    `before` is the value that reproduces the runs that were stored before the setting existed.
    """
    return Field(before, description=help_text, **limits)


class Settings(BaseModel):
    """A frozen group of settings, which may hold other groups."""

    model_config = ConfigDict(frozen=True, extra="forbid", **RULES)

    @classmethod
    def former_values(cls) -> Flat:
        """Return the `before` of each setting that has one."""
        return {key: field.default for key, field in _declared(cls) if not field.is_required()}


S = TypeVar("S", bound=Settings)


def _declared(group: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the flat key and the field of each setting, those of inner groups included."""
    for name, field in group.model_fields.items():
        if field.description:
            yield prefix + name, field
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _declared(field.annotation, f"{name}.")


def described(group: type[Settings]) -> dict[str, str]:
    """Return each setting's line of help, by its flat key."""
    return {key: str(field.description) for key, field in _declared(group)}


def reason(error: ValidationError) -> str:
    """Return pydantic's first complaint, as a clause for one of lmexp's messages."""
    complaint = error.errors()[0]["msg"]
    return complaint.removeprefix("Value error, ").replace("Input", "it")


def validated(group: type[S], values: Config) -> S:
    """Build the settings, or raise an error that names the bad one and says what it is for."""
    try:
        return group.model_validate(values)
    except ValidationError as error:
        raise LmexpError(_explanation(error, described(group))) from None


def _explanation(error: ValidationError, helps: dict[str, str]) -> str:
    problem = error.errors()[0]
    path = [str(step) for step in problem["loc"]]
    # Below a setting, pydantic's path goes on with the member of a union that it tried.
    is_top_level = bool(path) and path[0] in helps
    key = path[0] if is_top_level else ".".join(path[:2])

    if problem["type"] == "missing":
        return f"{key} is not set. Give it a value, as in {key}=VALUE."
    if key in helps:
        return f"{key}={problem['input']} is not valid: {reason(error)}. {key}: {helps[key]}."
    if key:
        return f"Invalid settings: {key}: {reason(error)}."
    return f"Invalid settings: {reason(error)}."
