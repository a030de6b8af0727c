"""Answers the questions that the workflow's rules ask of a study's plan.

Snakemake decides what runs from which files exist. A job that is due has a new folder, and so a
missing manifest; nothing else about a file, such as its age, may make a job run.
"""

import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from pair.core.digests import digest
from pair.core.storage.documents import MANIFEST
from pair.errors import UserError, require
from pair.study.config.schema import Study
from pair.study.jobs.handover import start_server
from pair.study.jobs.job import CRASH_FILE, JOB_FILE, Job
from pair.study.kinds.preflight import PreflightJob
from pair.study.links import SUMMARIES, links_on_disk, relative, update_links
from pair.study.local import snapshot, stage
from pair.study.planning.graph import Wait
from pair.study.planning.plan import Plan, plan_study
from pair.study.planning.status import Command, notices, require_whole_inputs

_FOR_ONE_COMMAND = re.compile(r"-n|--dry-?run|(rerun|only)=.*")
Fault = tuple[float | None, str]
"""When an attempt began, and the cause of its fault."""


class Schedule:
    def __init__(
        self,
        study: Study,
        command: Command,
        forced_rules: Collection[str] = (),
        forced_files: Collection[str] = (),
        on_cluster: bool = False,
    ) -> None:
        def forces(plan: Plan) -> list[Path]:
            """A finished folder is never overwritten, so a forced job gets a new one."""
            places = plan.links | {folder: folder for folder in plan.jobs}
            paths = (each for file in map(Path, forced_files) for each in (file, *file.parents))
            named = [places[path] for path in paths if path in places]
            return named + [folder for folder, job in plan.jobs.items() if job.kind in forced_rules]

        self.study = study
        self._command = command
        self._on_cluster = on_cluster
        self._started = False
        self._jobs: dict[Path, Job] = {}
        self._reasons: dict[Path, str] = {}
        self._staged: dict[Path, Job] = {}
        self._mark_of: dict[Wait, Path] = {}
        self._gates: dict[Path, list[Path]] = {}
        self._preflight: Job | None = None
        self._earlier_faults: dict[Path, Fault | None] = {}
        self._endings: dict[Path, tuple[str, bool]] = {}
        # Names this command's checkpoints, so that none passes for done on an earlier one's mark.
        self._command_id = uuid4().hex
        self._adopt(plan_study(study, forces=forces))
        if study.max_disk_gb is not None:
            # The forecast takes a while to import, which a dry run should pay only if it must.
            from pair.study.forecast.space import check_disk

            check_disk(self.plan)
        for line in notices(self.plan, command):
            print(line, file=sys.stderr)

    def targets(self) -> list[Path]:
        plan = self.plan
        stale = [path for path in plan.links if self.is_stale(path)]
        if stale or links_on_disk(plan.root).keys() - plan.links.keys():
            # Request at least one job, since Snakemake then calls `start`, which sets the runs'
            # links.
            stale = [path for path in stale if path.name in SUMMARIES] or [plan.root / "report"]
        manifests = [job.manifest for job in plan.jobs.values()]
        return [*manifests, *self._marks(plan.waits), *map(self.link_marker, stale)]

    def job(self, folder: Path) -> Job:
        """A file from `versions/` may be asked for although the study no longer uses it."""
        stored = self.latest.disk.own.at(folder)
        return self._jobs.get(folder) or (stored.job if stored else Job.read(folder))

    def is_due(self, folder: Path) -> bool:
        return folder in self._reasons

    def inputs(self, folder: Path) -> list[Path]:
        """The manifests that a job reads."""
        plan = self.plan
        if folder in self._reasons:
            return [each / MANIFEST for each in dict.fromkeys(self._jobs[folder].inputs.values())]
        # A finished job keeps its recorded inputs, and does not wait for any that is being remade.
        stored = plan.disk.own.at(folder)
        inputs = dict.fromkeys(stored.job.inputs.values() if stored else ())
        return [each / MANIFEST for each in inputs if (each / MANIFEST).exists()]

    def checks(self, folder: Path) -> list[Path]:
        """What a job waits for without reading it, so that faults show before compute is spent."""
        plan, job = self.plan, self.job(folder)
        prepared = plan.root / "versions" / ".marks" / "prepared"
        if job.prepares:
            return []
        checks = [prepared]
        if plan.probe and job.kind not in ("preflight", "probe") and not job.reused_from:
            checks.append(plan.probe.manifest)
        if folder not in self._reasons:
            # A job that a newer plan has dropped must not start before Snakemake drops it too.
            dropped = [] if folder in plan.jobs else self._gates.get(folder, [])
            return [each for each in checks if each.exists()] + dropped
        checks += self.replanning(folder)
        if self._preflight and job.kind != "preflight" and not job.reused_from:
            announced = prepared.with_name(f"announced-{self._preflight.folder.name}")
            checks += [self._preflight.manifest, announced]
        return checks

    def preparations(self) -> list[Path]:
        return [job.manifest for job in self.plan.jobs.values() if job.prepares]

    def replanning(self, folder: Path) -> list[Path]:
        """The outputs of the checkpoints after which another job may take this one's place."""
        return self._gates.get(folder, [])

    def awaited(self, mark: Path) -> list[Path]:
        """The manifests that a checkpoint waits for."""
        (wait,) = (each for each in self._mark_of if self._mark_of[each] == mark)
        return [folder / MANIFEST for folder in wait]

    def describe(self, folder: Path) -> str:
        job = self.job(folder)
        reason = self._reasons.get(folder, "Snakemake asks for it; its finished result stays")
        return f"{job.name} ({_resources(job)}). Reason: {reason}"

    def link_of(self, path: Path) -> Path | None:
        """The link through which a documented path leads."""
        links = self.plan.links
        return next((each for each in (path, *path.parents) if each in links), None)

    def is_stale(self, link: Path) -> bool:
        folder = self.plan.links[link]
        is_set = link.is_symlink() and link.readlink() == relative(link, folder)
        return not is_set or folder in self._reasons or bool(self.replanning(folder))

    def link_marker(self, link: Path) -> Path:
        root = self.plan.root
        return root / "versions" / ".marks" / "linked" / link.relative_to(root)

    def start(self, outputs: Iterable[Path]) -> None:
        """Prepare the jobs with these outputs, which Snakemake is about to run."""
        folders = dict.fromkeys(path.parent for path in outputs if path.name == MANIFEST)
        jobs = [self._jobs[folder] for folder in folders if folder in self._jobs]
        is_whole_study = {"train", "report"} <= {job.kind for job in jobs}
        if is_whole_study and not self._started and self.study.max_disk_gb is None:
            from pair.study.forecast.space import check_free_disk

            check_free_disk(self.latest)
        self._started = True
        require(
            self._on_cluster or all(job.layout[0] == 1 for job in jobs),
            f"compute.nodes is {self.study.compute.nodes}, which needs --profile slurm",
        )
        plan = self.latest
        # A job that has been staged may be running, and one that may be replaced needs no folder.
        new = [
            job
            for job in jobs
            if self._staged.get(job.folder) != job
            and (plan.is_provisional or not plan.waits_before(job.folder))
        ]
        self._earlier_faults = {job.folder: _fault(job) for job in new} | self._earlier_faults
        stage(plan, new)
        self._staged |= {job.folder: job for job in new}
        update_links(self.latest.root, self.latest.links)

    def share_start_up(self) -> None:
        """Let the jobs on this machine share one import of their libraries."""
        if self._reasons and not self._on_cluster:
            start_server(snapshot(self.latest))

    def note_attempt(self, folder: Path) -> None:
        self._endings.pop(folder, None)

    def note_ending(self, folder: Path, cause: str, is_final: bool) -> None:
        """How a cluster ended an attempt, which the job could not record itself."""
        self._endings[folder] = cause, is_final

    def is_beyond_retry(self, folder: Path) -> bool:
        """For a job that is not running: whether another attempt would end as the last did."""
        return self._endings.get(folder, ("", False))[1] or bool(self._new_fault(folder))

    def failures(self, has_stopped: bool = False) -> Iterator[str]:
        """Once Snakemake has stopped, they include the jobs that have used up their retries."""
        for folder in list(self._earlier_faults):
            if cause := self._new_fault(folder):
                crash = folder / CRASH_FILE
                has_trace = crash.exists() and crash.stat().st_size
                yield f"Error: {cause} ({crash if has_trace else self._jobs[folder].log})"
            elif ending := self._endings.get(folder):
                cause, is_final = ending
                if is_final:
                    yield f"Error: {cause}"
                elif has_stopped:
                    yield f"Error: {cause}; it has no retry left, so give the same command again"

    def _new_fault(self, folder: Path) -> str | None:
        """One from before this command does not count, so repeating it allows a new attempt."""
        if folder not in self._earlier_faults:
            return None
        fault = _fault(self._jobs[folder])
        return fault[1] if fault and fault != self._earlier_faults[folder] else None

    @property
    def plan(self) -> Plan:
        """The plan, which is made again and staged once the jobs of a wait have finished."""
        waits = self.latest.waits if self._started else ()
        if any(wait and all((each / MANIFEST).exists() for each in wait[::-1]) for wait in waits):
            self._adopt(self.latest.remade())
            self.start(self._jobs[folder].manifest for folder in self._reasons)
        return self.latest

    def _adopt(self, plan: Plan) -> None:
        require_whole_inputs(plan, self._command)
        if self._on_cluster and (self._preflight is None or self.latest.is_provisional):
            # More seeds or trials of the same arms need no second one.
            self._preflight = _passed_preflight(plan) or plan.preflight
        self.latest: Plan = plan
        """Reading this never plans, so another thread may."""
        self._jobs |= plan.jobs
        self._reasons = {folder: str(plan.planned[folder].due) for folder in plan.due}
        self._gates |= {folder: self._marks(plan.waits_before(folder)) for folder in plan.jobs}
        if job := self._preflight:
            self._jobs[job.folder] = job
            self._gates[job.folder] = self._marks(plan.waits) if plan.is_provisional else []
            self._reasons[job.folder] = "it tries a run before other jobs are queued"

    def _marks(self, waits: Sequence[Wait]) -> list[Path]:
        parent = self.latest.root / "versions" / ".marks"
        for wait in (each for each in waits if each not in self._mark_of):
            name = f"replan-{digest([self._command_id, len(self._mark_of)])}"
            self._mark_of[wait] = parent / name
        return [self._mark_of[wait] for wait in waits]


def _fault(job: Job) -> Fault | None:
    cause = job.failure()
    return (job.state().began, cause) if cause else None


def _passed_preflight(plan: Plan) -> PreflightJob | None:
    """For a command that carries on with earlier work: a preflight that has tried all of it."""
    if not any((each / JOB_FILE).exists() for each in plan.due if not plan.jobs[each].prepares):
        return None

    def tried(job: PreflightJob) -> list[object]:
        arms = [(arm.method, arm.method_settings) for arm in job.arms.values()]
        shared = job.generation, job.grading, job.training, job.compute, job.resources, job.inputs
        return [shared, *arms]

    for manifest in sorted(plan.preflight.folder.parent.glob(f"*/{MANIFEST}")):
        with suppress(UserError):
            earlier = PreflightJob.read(manifest.parent)
            if all(each in tried(earlier) for each in tried(plan.preflight)):
                return earlier
    return None


def study_command(arguments: Sequence[str]) -> Command:
    """From the user's own arguments to Snakemake, so that a cluster's profile is kept."""
    kept = [each for each in arguments if not _FOR_ONE_COMMAND.fullmatch(each)]
    flags = [index for index, each in enumerate(kept) if each.split("=")[0] in ("--config", "-C")]

    def command(*added: str) -> str:
        words = [*kept, "--config", *added]
        if flags:
            # Snakemake reads only the last `--config`, and a later word overrides an earlier one.
            at = flags[-1]
            options = (index for index in range(at + 1, len(kept)) if kept[index].startswith("-"))
            end = next(options, len(kept))
            # Mappings merge, so only other values are replaced.
            replaced = tuple(f"{each.partition('=')[0]}=" for each in added if "={" not in each)
            own = [*kept[at].split("=", 1)[1:], *kept[at + 1 : end]]
            own = [each for each in own if not each.startswith(replaced)]
            words = [*kept[:at], "--config", *own, *added, *kept[end:]]
        return f"run: {shlex.join(['snakemake', *words])}"

    return command


def _resources(job: Job) -> str:
    if job.reused_from or job.is_local:
        return "on this machine"
    asked = job.resources
    count = asked.get("gpu") or asked.get("gpus_per_node")
    gpus = [f"gpus={count}"] if count else []
    others = [f"cpus={asked['cpus_per_task']}", f"mem_mb={asked['mem_mb']}"]
    nodes = f"{asked['nodes']} nodes, each with " if asked.get("nodes", 1) > 1 else ""
    return nodes + ", ".join([*gpus, *others, f"runtime={asked['runtime']} min"])
