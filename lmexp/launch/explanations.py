"""Hydra's errors, in the user's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from lmexp.errors import LmexpError, unknown
from lmexp.models import families
from lmexp.paths import CONF


@contextmanager
def explained(models: list[str]) -> Iterator[None]:
    """`models` is read only when there is an error."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, models) from error
    except ValueError as error:
        if " --" not in str(error):
            raise
        raise LmexpError(f"{error}. --hydra-help lists these flags.") from error


def _explain(error: Exception, models: list[str]) -> LmexpError:
    text = str(error)
    if match := re.search(r"Could not override '((?!hydra)[^']+)'", text):
        return families.unknown_setting(match[1], map(families.find, models))
    if match := re.search(r"Could not (?:find|load) '([\w/]+)/([^']*)'", text):
        if (CONF / match[1]).is_dir() and not match[1].startswith("hydra"):
            return unknown(
                match[1], match[2], [file.stem for file in (CONF / match[1]).glob("*.yaml")]
            )
        return LmexpError(
            f"{match[0]}. The launchers are lmexp, basic, joblib (pip install '.[joblib]'), and "
            "slurm, submitit_slurm and submitit_local (pip install '.[slurm]')."
        )
    if match := re.search(r"Ambiguous value for argument '(.*)'", text):
        return LmexpError(f"{match[1]} gives several values. Add -m to sweep over them.")
    text = text.partition("\nConfig search path")[0].partition("\nSee http")[0].strip()
    culprit = f" in '{error.override}'" if getattr(error, "override", None) else ""  # type: ignore[attr-defined]
    return LmexpError(f"{text}{culprit}\nSettings are given as key=value; --help lists them.")
