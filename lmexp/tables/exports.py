"""The columns that wandb, MLflow, Optuna and Ray Tune write, by their exact names."""

from collections.abc import Sequence
from dataclasses import dataclass

from lmexp.tables.sheet import Role


@dataclass(frozen=True)
class Export:
    """One tool's export. Names are in lower case, and a header may have them in any."""

    signs: tuple[str, ...]  # a header is this tool's if two of these are columns or begin one
    labels: str = ""  # the tool's own bookkeeping, with commas between the columns
    names: tuple[str, ...] = ()
    label_prefixes: tuple[str, ...] = ()
    setting_prefixes: tuple[str, ...] = ()
    score_prefixes: tuple[str, ...] = ()
    others: Role | None = None  # None where the export does not mark its settings

    def wrote(self, header: Sequence[str]) -> bool:
        return sum(_has(header, sign) for sign in self.signs) >= 2

    def role_of(self, column: str) -> Role | None:
        if column in self.labels.split(",") or column.startswith(self.label_prefixes):
            return Role.LABEL
        if column in self.names:
            return Role.NAME
        if column.startswith(self.setting_prefixes):
            return Role.SETTING
        if column.startswith(self.score_prefixes):
            return Role.SCORE
        return self.others


def _has(header: Sequence[str], sign: str) -> bool:
    if sign.endswith((".", "/", "_")):
        return any(column.startswith(sign) for column in header)
    return sign in header


WANDB_TABLE = Export(
    signs=("created", "runtime", "tags", "sweep", "end time", "job type"),
    labels="name,id,notes,description,user,tags,created,updated,end time,runtime,sweep,hostname,"
    "commit,github,command,gpu count,gpu type",
    names=("group",),
    label_prefixes=("_wandb",),
)
WANDB_API = Export(
    signs=("config.", "summary."),
    labels="name",
    label_prefixes=("summary._wandb", "config._wandb"),
    setting_prefixes=("config.",),
    score_prefixes=("summary.",),
)
MLFLOW_API = Export(
    signs=("params.", "metrics.", "artifact_uri", "tags.mlflow."),
    labels="run_id,experiment_id,artifact_uri,start_time,end_time",
    label_prefixes=("tags.mlflow.",),
    setting_prefixes=("params.",),
    score_prefixes=("metrics.",),
)
MLFLOW_TABLE = Export(
    signs=("run id", "source type", "source name", "start time"),
    labels="start time,duration,run id,name,source type,source name,user",
)
OPTUNA = Export(
    signs=("params_", "number", "datetime_start", "datetime_complete"),
    labels="number,datetime_start,datetime_complete,duration",
    label_prefixes=("system_attrs_",),
    setting_prefixes=("params_",),
    score_prefixes=("value",),
)
RAY_TUNE = Export(
    signs=("config/", "trial_id", "time_this_iter_s"),
    labels="trial_id,experiment_id,experiment_tag,date,timestamp,pid,hostname,node_ip,logdir,done,"
    "should_checkpoint,checkpoint_dir_name,time_this_iter_s,time_total_s,time_since_restore,"
    "timesteps_since_restore,iterations_since_restore,warmup_time",
    setting_prefixes=("config/",),
    others=Role.SCORE,  # whatever the trial reported
)
EXPORTS = (WANDB_API, MLFLOW_API, MLFLOW_TABLE, OPTUNA, RAY_TUNE, WANDB_TABLE)


def declared_roles(header: Sequence[str]) -> dict[str, Role]:
    """Return the roles that the tool which wrote this header gives its columns, if one did."""
    lower_case = [column.lower() for column in header]
    export = next((export for export in EXPORTS if export.wrote(lower_case)), None)
    if export is None:
        return {}
    roles = {column: export.role_of(column.lower()) for column in header}
    return {column: role for column, role in roles.items() if role}
