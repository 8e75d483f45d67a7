"""What is installed."""

from contextlib import suppress
from functools import cache
from importlib import metadata


@cache
def installed_version(module: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(module).partition("+")[0]  # "+cpu" names a build
    owners = metadata.packages_distributions().get(module, [])
    return " ".join(map(metadata.version, sorted(owners))) or None
