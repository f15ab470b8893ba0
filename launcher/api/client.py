"""The verbs on one bucket, with all their settings: the one door through which the command line and GitOps go."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from launcher.access import set_version as switching
from launcher.access.cluster import chosen_nodes
from launcher.access.versions import Image, Packages, Runtime
from launcher.api.results import LogChunk
from launcher.cloud.api import Json
from launcher.cloud.retry import CloudError
from launcher.cloud.services import Google, in_parallel
from launcher.cloud.session import Session
from launcher.control import down as ending
from launcher.control import gc, launch, log_reading, outputs, plan, snapshot_gc, timeline, update, workdir
from launcher.control.groundwork import SavedPlan as SavedPlan
from launcher.control.groundwork import TerraformGroundwork
from launcher.control.guard_rails import GuardRails
from launcher.control.launch_checks import LaunchChecks
from launcher.control.log_stream import Bookmarks, LiveLogs
from launcher.control.narration import Narrator
from launcher.control.owner import look_up_owner
from launcher.control.plan import Planned as Planned
from launcher.control.strays import Stray as Stray
from launcher.control.strays import find_strays
from launcher.control.supervisor.log import read_supervisor_log
from launcher.control.survey import survey
from launcher.control.target import Target as Target
from launcher.errors import BadInput, Blocked, error_with
from launcher.progress import Progress, Silent, Unblocked
from launcher.run.admit import Launch
from launcher.run.lanes import choose_trial
from launcher.run.model import Run
from launcher.run.view import View
from launcher.spec.names import environment_owner
from launcher.spec.request import Parsed, Request
from launcher.staging.preflight import checks
from launcher.staging.preflight.checks import Preflight
from launcher.staging.preflight.findings import Findings
from launcher.staging.preflight.supervisor import Supervision
from launcher.staging.state import TerraformState
from launcher.store.formats import Unreadable
from launcher.store.foundation import Foundation
from launcher.store.hooks import hook_for
from launcher.store.paths import Paths
from launcher.store.records import Records, all_past_runs, all_records
from launcher.workdir import WorkingFolder
from launcher.workdir.remarks import describe_snapshot


@dataclass(frozen=True)
class Options:
    keep: bool = False
    detach: bool = False
    replace: bool = False
    strict: bool = False
    began: float = field(default_factory=time.monotonic)  # a launch is judged from when its command began
    environment: str | None = None
    awaits_start: bool = False  # with `detach`, even if a supervisor has the run before that
    reviewed: Preflight | None = None  # from a plan, with `saved_plan`
    saved_plan: SavedPlan | None = None


def require_success(view: View) -> View:
    if view.exit_code:
        raise error_with(view.exit_code, view.message)
    return view


class Client:
    """For one thread at a time. `view` is how the last verb left its run, also if it raised."""

    def __init__(self, bucket_url: str, progress: Progress, google: Google | None = None) -> None:
        self.google, self.progress = google or Google(Session.from_environment()), progress
        for remark in [] if google else self.google.session.remarks():
            progress.note(remark)
        self.bucket = self.google.bucket(bucket_url)
        self.view: View | None = None
        self.went_by_marks = False  # the last `down` could not read the record
        self.interruption = threading.Event()  # another thread sets it, to the effect of a Ctrl-C
        self.shown_logs: Bookmarks = {}  # so that an `attach` after a launch repeats no line

    def cluster(self, name: str, progress: Progress | None = None) -> Target:
        """For work on the nodes that changes no run, such as `exec`."""
        return self._open(name, progress or self.progress)[0]

    def quiet_copy(self) -> "Client":
        """For another thread."""
        return Client(self.bucket.url, Silent(), self.google)

    def live_names(self) -> list[str]:
        """One whose record is damaged may be live."""

        def is_live(name: str) -> bool:
            try:
                run = Records(self.bucket, name).load(is_urgent=True)
            except Unreadable:
                return True
            return run is not None and (run.is_live or run.has_remains)

        names = list(all_records(self.bucket))
        return [name for name, found in zip(names, in_parallel(is_live, names), strict=True) if found]

    def whoami(self) -> str | None:
        return look_up_owner(self.google)()

    def owner_of(self, name: str) -> str | None:
        records = Records(self.bucket, name)
        with contextlib.suppress(Unreadable):
            if (run := records.load(is_urgent=True)) and run.environment:
                return environment_owner(run.environment)
        return records.owner

    def launch(self, parsed: Parsed, options: Options) -> View:
        parsed, folder = self._with_folder(parsed)
        with self._acting(parsed.request.name, options.saved_plan) as target:
            self._launch(target, parsed, options, folder)
        return self._latest()

    def up(self, parsed: Parsed, options: Options) -> View:
        view = self.launch(parsed, options)
        if not view.run.is_kept:
            require_success(replace(view, run=replace(view.run, jobs=())))
            raise Blocked(view.message or f"{parsed.request.name} was ended by another command before it was ready.")
        if packages := parsed.request.infra.packages:
            with self._acting(parsed.request.name, is_narrated=False) as target:
                target.view = view
                switching.install(target, view.run, packages)
        return self._latest()

    def attach(self, name: str, detach: bool = False, supervise: bool | None = None, awaits_start: bool = True) -> View:
        with self._acting(name) as target:
            launch.attach(target, detach, supervise, awaits_start)
        return self._latest()

    def cancel(self, name: str, trial: str | None = None) -> View:
        with self._acting(name, shows_logs=False) as target:
            target.view = ending.cancel(target) if trial is None else ending.cancel_trial(target, trial)
        return self._latest()

    def down(self, name: str, project: str | None = None, leaves_environment: bool = False) -> View | None:
        with self._acting(name) as target:
            target.view = ending.down(target, project, leaves_environment)
        self.went_by_marks = target.went_by_marks
        return self.view

    def update(self, request: Request, options: Options, must_end: Callable[[], bool]) -> bool:
        """Apply a saved plan to a cluster that stands. True if, asked under the lease, `must_end` ended it instead."""
        assert options.reviewed
        with self._acting(request.name, options.saved_plan) as target:
            return update.update(target, request, options.reviewed, must_end)

    def set_keep(self, name: str, keep: bool) -> View:
        with self._acting(name, is_narrated=False) as target:
            return update.set_keep(target, keep)

    def retune(self, request: Request) -> None:
        with self._acting(request.name, is_narrated=False) as target:
            update.retune(target, request)

    def set_version(self, name: str, wanted: Packages | Image | Runtime, always: bool, recreate: bool) -> Json:
        def relaunch(parsed: Parsed) -> Run:
            options = Options(keep=parsed.keep, detach=True, replace=True, awaits_start=True)
            return require_success(self.launch(parsed, options)).run

        with self._acting(name, is_narrated=False) as target:
            if isinstance(wanted, Image) and (run := target.patiently(target.records.load)):
                GuardRails(self.bucket, run.request.model_copy(update={"image": wanted.name}), self.cluster).enforce()
            return switching.set_version(target, wanted, always, recreate, relaunch)

    def status(self, name: str, run_id: str | None = None, trial: str | None = None) -> View:
        target = self.cluster(name)
        view = None if run_id and target.patiently(lambda: target.records.load_past(run_id)) else survey(target).view
        if view is None or (run_id and view.run.run_id != run_id):
            view = View(target.patiently(lambda: target.records.require(run_id)), target.new_facts(), self.bucket.now())
        troubles = [known.trouble for known in view.facts.attempts.values()]
        for trouble in troubles + [known.trouble for known in view.facts.supervisors.values()]:
            if trouble:
                target.warn(f"Google could not be asked, so this is as it was last seen. {trouble.refusal.message}")
        return self._whole(target, view) if trial is None else view.of_trial(choose_trial(view.run, trial))

    def runs(self, with_past: bool = False) -> list[View]:
        """Newest first. One that cannot be read is named in a warning."""

        def read(place: tuple[str, str | None]) -> View | None:
            try:
                return self.status(*place)
            except (Unreadable, BadInput) as error:
                self.progress.warn(str(error))
                return None

        places = [(name, None) for name in all_records(self.bucket)] + (all_past_runs(self.bucket) if with_past else [])
        views = {view.run.run_id + view.run.request.name: view for view in filter(None, in_parallel(read, places))}
        return sorted(views.values(), key=lambda view: -view.run.created_at)

    def logs(
        self, name: str, rank: int | None, follow: bool, run_id: str | None, tail: int | None, trial: str | None = None
    ) -> Iterator[tuple[int, LogChunk]]:
        """Each with its trial's number, or 0. Without `trial`, a sweep's come one after another."""
        target = self.cluster(name)
        run = target.patiently(lambda: target.records.require(run_id))
        if run.nodes:
            chosen_nodes(run, rank)
        chosen = run.trials if trial is None else [choose_trial(run, trial)]
        return (
            (number, LogChunk(*piece))
            for number in [one.number for one in chosen] or [0]
            for piece in log_reading.read_logs(target, run, rank, follow, tail, number)
        )

    def supervisor_log(self, name: str, follow: bool, run_id: str | None, tail: int | None) -> Iterator[bytes]:
        target = self.cluster(name)
        return read_supervisor_log(target, target.patiently(lambda: target.records.require(run_id)), follow, tail)

    def timeline(self, view: View) -> timeline.Timeline:
        return timeline.timeline_of(self.cluster(view.run.request.name), view)

    def check(self, parsed: Parsed) -> Findings:
        request = parsed.request
        standing = None  # if a cluster stands, the quota that is in use may be its own
        with contextlib.suppress(Blocked):
            standing = Records(self.bucket, request.name).load()
        # Naming an account for it says that one is meant.
        is_supervised = bool(request.infra.supervisor_account) if parsed.supervise is None else parsed.supervise
        supervision = Supervision(hook_for(parsed.notify)) if is_supervised else None
        found = checks.check(self.google, self.bucket, request, not (standing and standing.is_live), supervision)
        with contextlib.suppress(Blocked):  # the checks have said why the foundation cannot be read
            found.problems += GuardRails(self.bucket, request, self.cluster).problems()
        return found

    def plan(
        self,
        parsed: Parsed,
        strict: bool = False,
        foundation: Foundation | None = None,
        is_quiet: bool = False,
        anew: bool = False,
        environment: str | None = None,
        counts_usage: bool = True,
    ) -> Planned:
        """An `environment` holds its own plans to its policy."""
        target, owner = self.cluster(parsed.request.name), look_up_owner(self.google, environment)
        rails = None if environment else GuardRails(self.bucket, parsed.request, self.cluster)
        if rails:
            rails.enforce()
        if parsed.workdir and not parsed.request.workspace.snapshot:
            parsed, folder = self._with_folder(parsed)
            assert folder
            snapshot, _ = folder.pack(parsed.request.workspace.setup_watch)
            self.progress.note(f"Workdir: {describe_snapshot(snapshot)}.")
            parsed = replace(parsed, request=parsed.request.with_workspace(snapshot=snapshot))
        try:
            state = self.state(target.name)
            planned = plan.plan(target, state, parsed, strict, foundation, is_quiet, anew, owner(), counts_usage)
        finally:
            self.view = target.view
        if rails:
            rails.enforce(planned.run.candidates)
        return planned

    def state(self, name: str) -> TerraformState:
        return TerraformState(self.bucket, Paths(name).state)

    def find_garbage(self, projects: list[str]) -> tuple[list[gc.Garbage], list[str]]:
        return gc.find_garbage(self.google, self.bucket, self.cluster, projects, self.progress)

    def find_strays(self) -> list[Stray]:
        return find_strays(self.google, self.bucket, self.progress.warn)

    def remove(self, garbage: gc.Garbage) -> bool:
        with self._acting(garbage.name, is_narrated=False) as target:
            target.progress.phase(f"Removing {garbage.name}")
            return gc.remove(target, garbage)

    def prune_logs(self, older_than: float, really: bool) -> tuple[int, int]:
        return gc.prune_logs(self.bucket, older_than, really)

    def prune_snapshots(self, older_than: float, really: bool) -> snapshot_gc.Pruned:
        return snapshot_gc.prune_snapshots(self.bucket, older_than, really)

    def _with_folder(self, parsed: Parsed) -> tuple[Parsed, WorkingFolder | None]:
        """Of one that has its snapshot, from a plan, all has been said already."""
        self.view, folder = None, WorkingFolder(parsed.workdir, parsed.file) if parsed.workdir else None
        if folder is None or parsed.request.workspace.snapshot:
            return parsed, folder
        for note in folder.notes:
            self.progress.note(note)
        for warning in folder.warnings:
            self.progress.warn(warning)
        return replace(parsed, warnings=parsed.warnings + folder.warnings), folder

    def _launch(self, target: Target, parsed: Parsed, options: Options, folder: WorkingFolder | None) -> None:
        request = parsed.request
        if options.strict and parsed.warnings:
            raise BadInput("\n".join(["--strict stopped the launch for these warnings:", *parsed.warnings]))

        owner, rails = look_up_owner(self.google, options.environment), GuardRails(self.bucket, request, self.cluster)

        try:
            target.patiently(target.lease.holder)  # a first reply, from which Google's time is learnt
            began_at = self.bucket.clock.at_the_latest(options.began)
            if not options.reviewed:
                rails.enforce()
            request = target.exits.enter_context(outputs.chosen(target, request, parsed.fresh_output, began_at))
            request = target.exits.enter_context(workdir.sent(target, folder, request))
            wanted = Launch(
                target.new_id(),
                request,
                began_at,
                options.keep,
                options.detach,
                options.replace,
                options.strict,
                tuple(parsed.warnings),
                options.environment,
                hook_for(parsed.notify),
                parsed.supervise,
                options.awaits_start,
                owner=owner(),
            )
            if wanted.hook and wanted.hook.kind == "object":
                target.courier.urls[wanted.hook] = str(parsed.notify)
            supervision = Supervision(wanted.hook, options.detach) if parsed.supervise else None
            open_other = partial(self.cluster, progress=Silent())
            checking = LaunchChecks(target, request, rails, supervision, options.reviewed, open_other)
            launch.launch(target, wanted, checking.of_new_run, checking.of_next_job)
        except CloudError as error:
            # A bucket that turns us away is met before preflight, and must not hide what else is in the way.
            if target.view is None and error.status in (403, 404) and str(error).startswith("Bucket "):
                raise Blocked(f"{error}\n{self.check(parsed)}".strip()) from None
            raise

    def _open(self, name: str, progress: Progress) -> tuple[Target, TerraformGroundwork]:
        target = Target(self.google, self.bucket, name, progress)
        target.interruption = self.interruption
        groundwork = target.groundwork = TerraformGroundwork(target)
        return target, groundwork

    @contextlib.contextmanager
    def _acting(
        self, name: str, saved_plan: SavedPlan | None = None, is_narrated: bool = True, shows_logs: bool = True
    ) -> Iterator[Target]:
        """All that is printed goes through threads of its own, and is waited for only once the lease is let go."""
        progress, self.view = Unblocked(self.progress), None
        target, groundwork = self._open(name, progress)
        groundwork.saved_plan, logs = saved_plan, LiveLogs(target, self.shown_logs)
        if is_narrated:
            target.watchers.append(Narrator(progress))
        if is_narrated and shows_logs and type(self.progress).output is not Silent.output:
            target.watchers.append(logs)
        try:
            with target.acting():
                yield target
        finally:
            self.view = target.view or self.view
            logs.finish(target.view)
            progress.close()
            self.view = self.view and self._whole(target, self.view)

    def _whole(self, target: Target, view: View) -> View:
        """With the attempts that have left the record. They are read last of all."""
        with contextlib.suppress(CloudError):
            return replace(view, earlier_attempts=target.records.load_earlier(view.run).attempts)
        return view

    def _latest(self) -> View:
        assert self.view
        return self.view
