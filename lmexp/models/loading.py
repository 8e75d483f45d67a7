"""Execute a model's source, and show its faults in its own lines."""

import ast
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from lmexp.errors import LmexpError
from lmexp.models.family import Source


class ModelError(LmexpError):
    """The model's own code is at fault, so a sweep's other runs may still be sound."""


def _filename(source: Source) -> str:
    return f"<{source.path} {source.id}>"  # the file itself may have been edited since


@contextmanager
def blamed(source: Source, doing: str = "") -> Iterator[None]:
    """Turn an exception into a message with the model's lines and none of lmexp's or torch's."""
    try:
        yield
    except LmexpError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(f.lineno, f", in {f.name}") for f in frames if f.filename == _filename(source)]
        text = str(error)
        if isinstance(error, SyntaxError):
            places, text = [(error.lineno, "")], error.msg
        lines = [f"{source.path} raised {type(error).__name__}{doing}: {text}"]
        code = dict(enumerate(source.text.split("\n"), 1))
        for number, where in places[-8:]:
            lines.append(f"  {source.path}, line {number}{where}")
            lines.append(f"    {code.get(number or 0, '').strip()}")
        raise ModelError("\n".join(lines)) from error


def _refuse_local_imports(source: Source, tree: ast.AST) -> None:
    """An edit to a helper would change results without changing any run's id."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = ["models" if node.level else str(node.module)]
        else:
            continue
        for name in (name.partition(".")[0] for name in names):
            nearby = [Path(f"{name}.py"), Path("models", f"{name}.py"), *Path(name).glob("*.py")]
            if name not in sys.stdlib_module_names and any(path.exists() for path in nearby):
                raise ModelError(
                    f"{source.path}, line {node.lineno}, imports your own '{name}'. A run keeps "
                    "one file, so copy what the model needs into it."
                )


@cache
def model_class(source: Source) -> Any:
    from torch import nn

    module = ModuleType(f"lmexp_model_{source.id}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    name, lines = _filename(source), source.text.splitlines(keepends=True)
    linecache.cache[name] = len(source.text), None, lines, name
    with blamed(source):
        tree = ast.parse(source.text)
        if not source.bundled:
            _refuse_local_imports(source, tree)
        exec(compile(tree, name, "exec"), vars(module))
    found = getattr(module, "Model", None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ModelError(f"{source.path} defines no model. Give it a `class Model(nn.Module)`.")
    return found
