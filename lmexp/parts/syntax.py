"""What a part's text says without being executed: its imports, variables and file names."""

import ast
import re
from collections.abc import Iterator

_READS_VARIABLES = re.compile(r"environ|getenv|expandvars")
_VARIABLE = re.compile(r"[A-Za-z]\w*|_\w+")
_VARIABLE_IN_TEMPLATE = re.compile(r"(?:\$\{?|%)(\w+)")  # $NAME, ${NAME} or %NAME%
_FILE_NAME = re.compile(r"[^\n\0]{1,200}\.[A-Za-z]\w*")


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # executing the text reports it
        return ast.parse("")


def imported_names(text: str, package: str = "") -> Iterator[str]:
    """Yield each name that may be a module that the text imports, even inside a function.

    Relative imports count only if the text's `package` is given.
    """
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = _absolute_module(node, package)
            for alias in node.names:
                yield f"{module}.{alias.name}"


def _absolute_module(node: ast.ImportFrom, package: str) -> str:
    if not node.level:
        return str(node.module)
    parent = package.rsplit(".", node.level - 1)[0]
    return f"{parent}.{node.module}" if node.module else parent


def named_variables(text: str) -> set[str]:
    """Return each string that may name an environment variable that the text reads."""
    if not _READS_VARIABLES.search(text):
        return set()
    names = set()
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(_VARIABLE_IN_TEMPLATE.findall(node.value))
            if _VARIABLE.fullmatch(node.value):
                names.add(node.value)
    return names


def named_files(text: str) -> set[str]:
    """Return each string that may name a file that the text hands to a library."""
    return set(_file_names(_parse(text)))


def _file_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Constant(value=str(string)) if _FILE_NAME.fullmatch(string):
            yield string
        case ast.Call(func=ast.Name(id="open")):
            return  # lmexp sees for itself what Python opens
        case ast.If(test=test) if ast.unparse(test) == "__name__ == '__main__'":
            return  # lmexp never executes this
    for child in ast.iter_child_nodes(node):
        yield from _file_names(child)
