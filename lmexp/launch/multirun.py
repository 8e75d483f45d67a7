"""A command with -m: its overrides become a plan, and its launcher an executor, for a workflow."""

from collections.abc import Sequence

from hydra.core.utils import JobReturn, env_override
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.jobs import Job, training_jobs
from lmexp.launch import axes, sweep_files
from lmexp.launch.axes import Axes
from lmexp.launch.callbacks import HydraCallbacks, job_return
from lmexp.launch.command import Command, gives_the_rate
from lmexp.launch.composing import Composer, as_given
from lmexp.launch.jobs import HydraJobs
from lmexp.launch.launched_job import LaunchedJob
from lmexp.launch.launchers import LauncherExecutor
from lmexp.store import SweepKind
from lmexp.terminal import say
from lmexp.training.rehearsal import refuse_false_zero_decay
from lmexp.workflows.challenge import run_challenge
from lmexp.workflows.grid import run_grid
from lmexp.workflows.plan import Ending, Plan
from lmexp.workflows.settle import run_settle


class Multirun:
    """It builds the plan, the job factory and the executor, and calls the command's workflow.

    `other_launcher` is None when lmexp's own workers are to run the jobs.
    """

    def __init__(
        self,
        context: HydraContext,
        master: DictConfig,
        command: Command,
        other_launcher: tuple[Launcher, LaunchedJob] | None = None,
    ) -> None:
        self._context = context
        self._master = master
        self._command = command
        self._other_launcher = other_launcher
        self._factory = HydraJobs(Composer(context.config_loader, master), command.reader)
        self._set_environment()

    def sweep(self, arguments: list[str]) -> list[list[JobReturn]]:
        """Run the whole command, as lmexp's own sweeper does."""
        given = axes.parse(arguments, self._context.config_loader)
        match self._command.kind:
            case SweepKind.TUNE:
                self._command.ending = self._tune(given)
            case SweepKind.CHALLENGE:
                self._command.ending = self._challenge(given)
            case _:
                jobs = self._jobs(axes.expand(given), first_number=0)
                ending = self._grid_or_settle(jobs)
                self._command.ending = ending
                return [[job_return(job, ending.results.get(job.id)) for job in jobs]]
        return []

    def launch(self, overrides: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        """Run one batch that another sweeper has chosen."""
        jobs = self._jobs(overrides, first_number)
        runs = {run.id: run for run in self._command.add_to_grid(self._plan(jobs))}
        return [job_return(job, runs.get(job.id)) for job in jobs]

    def _jobs(self, overrides: Sequence[Sequence[str]], first_number: int) -> list[Job]:
        """Make a job of each list of overrides.

        Every job is validated before anything is written.
        """
        numbered = enumerate(overrides, first_number)
        jobs: list[Job] = [self._factory.from_overrides(own, number) for number, own in numbered]
        self._command.reader.refuse_unused()
        refuse_false_zero_decay([job.spec for job in training_jobs(jobs)])
        return jobs

    def _grid_or_settle(self, jobs: list[Job]) -> Ending:
        plan = self._plan(jobs)
        if not plan.options.settle:
            return run_grid(plan, self._executor())
        factory = self._factory.with_base(jobs[0].overrides)
        return run_settle(plan, factory, self._executor())

    def _challenge(self, given: Axes) -> Ending:
        for key, axis in given.items():
            if axis.is_sweep_override():
                raise LmexpError(
                    f"A challenge takes one value of {key}. Give each its own command."
                )
        if "seed" in given:
            say("A challenge chooses its own seeds, so seed is ignored.")
        factory = self._factory.with_base(axes.single_values(given))
        challenger = factory.job({"seed": 0})
        self._command.reader.refuse_unused()
        plan = self._plan([challenger])
        return run_challenge(plan, factory, self._executor())

    def _tune(self, given: Axes) -> Ending:
        # Optuna is slow to import, and only a tuning needs it.
        from lmexp.launch.tuning import tuning_space
        from lmexp.workflows.tune import run_tune

        space, factory = tuning_space(given, self._factory, self._context.config_loader)
        return run_tune(self._plan([]), space, factory, self._executor())

    def _plan(self, jobs: list[Job]) -> Plan:
        hydra = self._master.hydra
        command = self._command
        words = [*as_given(hydra.overrides.task), *as_given(hydra.overrides.hydra)]
        words = [word for word in words if not word.startswith("hydra.mode=")]  # Hydra adds that
        has_own_command = command.kind.is_search
        listener = HydraCallbacks(self._context, self._master, self._factory.compose, command)
        sweep_name = hydra.runtime.choices.get("sweep")
        file_gives_the_rate = bool(sweep_name) and sweep_files.read(sweep_name).gives_one_rate
        return Plan(
            jobs=jobs,
            options=command.reader.options,
            store=command.reader.store,
            command=words if has_own_command else ["-m", *words],
            name=str(command.kind) if has_own_command else sweep_name,
            rate_is_fixed=gives_the_rate(words) or file_gives_the_rate,
            quiet=command.quiet,
            began=command.began,
            listener=None if self._other_launcher else listener,
            script=command.reader.script,
        )

    def _executor(self) -> Executor:
        reader = self._command.reader
        if self._other_launcher:
            return LauncherExecutor(*self._other_launcher, reader.store, reader.options)
        return reader.executor()

    def _set_environment(self) -> None:
        """Apply hydra.job.env_set until the command ends, since it can change a run's id."""
        variables = self._master.hydra.job.env_set
        plain = {}
        for name in variables:
            if not OmegaConf.is_interpolation(variables, name):
                plain[name] = str(variables[name])
            elif not self._other_launcher:
                raise LmexpError(
                    "lmexp's runs share a process, so hydra.job.env_set takes only plain values. "
                    "For one that differs between jobs, use hydra/launcher=joblib."
                )
        self._command.resources.enter_context(env_override(plain))
