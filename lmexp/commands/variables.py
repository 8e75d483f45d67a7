"""The environment of a run. It is the user's own, and is never stored."""

import os
import shutil
import subprocess
from functools import cache

from lmexp import machine, process
from lmexp.commands import seeds
from lmexp.commands.workspace import Workspace

THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "JULIA_NUM_THREADS"),
)
# With these, every run of the script would log to one and the same run in wandb.
_NOT_PASSED_ON = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_DISABLED")
_NEVER_MOVED = ("HOME", "TMPDIR", "XDG_", "WANDB_", "NETRC")  # these lead to no code of the script


def of_run(workspace: Workspace, seed: int) -> dict[str, str]:
    variables = {}
    for name, value in os.environ.items():
        if name not in process.variables_set and name not in _NOT_PASSED_ON:
            stays = name.startswith(_NEVER_MOVED)
            variables[name] = value if stays else workspace.moved_in_variable(value)

    # These come before site-packages, and so before whatever pip install -e has put there.
    folders = [str(workspace.root / folder) for folder in workspace.selection.import_folders]
    if folders:
        given = variables.get("PYTHONPATH", "").split(os.pathsep)
        in_the_project = {str(workspace.selection.root / f) for f in workspace.selection.folders}
        in_the_project.add(str(workspace.selection.root))
        kept = [folder for folder in given if os.path.realpath(folder) not in in_the_project]
        above = [folder for folder in folders if folder.endswith("/..")]
        inside = [folder for folder in folders if folder not in above]
        variables["PYTHONPATH"] = os.pathsep.join([*above, *kept, *inside])

    variables[seeds.VARIABLE] = str(seed)
    variables["PWD"] = str(workspace.folder)
    variables["PYTHONUNBUFFERED"] = "1"  # so that values arrive as they are printed, and in order
    variables["UV_NO_SYNC"] = "1"  # or `uv run` would install the copy into the user's environment
    return variables


def share_of(worker: int, workers: int) -> dict[str, str]:
    """Return the variables that give one of several workers its threads, and its GPU."""
    if workers == 1:
        return {}
    threads = max(1, machine.cores() // workers)
    variables = {}
    for name in THREAD_LIMITS:
        given = "" if name in process.variables_set else os.getenv(name, "")
        variables[name] = str(min(int(given), threads) if given.isdecimal() else threads)
    if gpus := visible_gpus():
        variables["CUDA_VISIBLE_DEVICES"] = gpus[worker % len(gpus)]
    return variables


def visible_gpus() -> list[str]:
    listed = os.getenv("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return _installed_gpus()
    return [gpu.strip() for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]


@cache
def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    question = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    done = subprocess.run(question, capture_output=True, text=True)
    return [] if done.returncode else done.stdout.split()
