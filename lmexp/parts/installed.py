"""Tell installed code from the user's own, by asking the interpreter and its package records.

The user's files count in a run's id by their text, and an installed package by its version.
"""

import os
import site
import sysconfig
from functools import cache
from importlib import metadata
from pathlib import Path

from lmexp.package import PACKAGE, digest


@cache
def installed_version(module: str) -> str | None:
    """Return the version of the package that provides this top-level module, if there is one."""
    try:
        return _version_of(metadata.distribution(module))
    except metadata.PackageNotFoundError:  # as with yaml, which PyYAML provides
        providers = sorted(metadata.packages_distributions().get(module, []))
    versions = [_version_of(metadata.distribution(name)) for name in providers]
    return " ".join(versions) or None


def _version_of(package: metadata.Distribution) -> str:
    version = package.version.partition("+")[0]  # "+cpu" names a build
    if package.read_text("direct_url.json") is None:
        return version
    # What was installed from a folder, a file or git can change and keep its version.
    code = [file for file in package.files or [] if file.suffix in (".py", ".so", ".pyd")]
    hashes = sorted(file.hash.value for file in code if file.hash)
    return f"{version}+{digest(' '.join(hashes))}"


def is_installed(path: str) -> bool:
    """Say whether a file or folder belongs to Python, to lmexp or to an installed package."""
    return _is_installed(Path(os.path.abspath(path)))  # noqa: PTH100 (which also removes "..")


@cache
def _is_installed(path: Path) -> bool:
    if path.resolve().is_relative_to(PACKAGE):
        return True
    if _is_in_standard_library(path):
        return True
    # A package may be installed in any folder, as by `pip install --target`.
    return any(_is_recorded(entry) for entry in (path, *path.parents) if entry.name)


def _is_in_standard_library(path: Path) -> bool:
    # The interpreter may keep its folder for packages inside the standard library's.
    for folder in path.parents:
        if folder in _site_folders():
            return False
        if folder in _standard_folders():
            return True
    return False


@cache
def _standard_folders() -> set[Path]:
    folders = {Path(sysconfig.get_path("stdlib")), Path(os.__file__).parent}
    folders.add(Path(sysconfig.get_config_var("installed_base"), "DLLs"))  # on Windows
    return folders


@cache
def _site_folders() -> set[Path]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    # A virtual environment also knows where the interpreter beneath it keeps packages.
    folders += site.getsitepackages([sysconfig.get_config_var("installed_base")])
    return {Path(folder) for folder in folders}


@cache
def _is_recorded(entry: Path) -> bool:
    """Say whether a package that is installed beside this file or folder lists it as its own."""
    folder = [str(entry.parent)]
    # Most packages are named as their folder, which saves reading all the records.
    namesakes = metadata.distributions(name=entry.name, path=folder)
    if any(_lists(package, entry) for package in namesakes):
        return True
    return any(_lists(package, entry) for package in metadata.distributions(path=folder))


def _lists(package: metadata.Distribution, entry: Path) -> bool:
    record = package.read_text("RECORD")
    if record is not None:
        prefixes = (f"{entry.name}/", f"{entry.name},")
        return any(line.startswith(prefixes) for line in record.splitlines())
    # A system's packages may have no RECORD. Nor does a project's own .egg-info, elsewhere.
    if entry.parent not in _site_folders():
        return False
    modules = (package.read_text("top_level.txt") or package.name).split()
    return entry.name.partition(".")[0] in modules
