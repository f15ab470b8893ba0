"""Terraform for one launch: started while preflight runs, and stopped whatever happens."""

import contextlib
import threading
from concurrent.futures import Future
from dataclasses import dataclass

from launcher.errors import Blocked
from launcher.flow.context import Context
from launcher.staging.stage import Staging
from launcher.staging.sweep import Sweep
from launcher.staging.terraform import Terraform
from launcher.staging.toolchain import ensure_toolchain
from launcher.store.record import Record


@dataclass(frozen=True)
class SavedPlan:
    content: bytes
    is_first: bool  # made before there was a state, and so against a local one


class Workspace:
    def __init__(self, context: Context, saved: SavedPlan | None = None) -> None:
        self._context, self._saved = context, saved
        self._exits = contextlib.ExitStack()
        self._terraform: Future[Terraform] | None = None
        self._staging: Staging | None = None

    def open(self, fresh_state: bool = True) -> None:
        """Returns at once; `terraform init` goes on in the background."""
        if self._terraform is None:
            self._terraform = Future()
            threading.Thread(target=self._initialise, args=(self._terraform, fresh_state), daemon=True).start()

    def terraform(self) -> Terraform:
        self.open()
        assert self._terraform
        return self._terraform.result()

    def stage(self, record: Record) -> Staging:
        sweep = Sweep(self._context.google, record.request.cluster, [])
        saved = self._saved.content if self._saved else None
        self._staging = Staging(self.terraform(), self._context.state, record, sweep.remove_stray, saved)
        return self._staging

    def close(self) -> None:
        if self._staging:
            self._staging.stop()
        if self._terraform:
            with contextlib.suppress(TimeoutError):
                self._terraform.exception(timeout=3)
        self._exits.close()
        self._terraform = self._staging = self._saved = None

    def _initialise(self, result: "Future[Terraform]", fresh_state: bool) -> None:
        context = self._context
        try:
            toolchain = ensure_toolchain(context.progress.note)
            terraform = self._exits.enter_context(Terraform(toolchain, context.google.session, "cluster"))
            if self._saved and self._saved.is_first:
                terraform.init(None)
            else:
                if fresh_state and not self._saved:
                    context.state.start()
                terraform.init(context.bucket.name, context.state.prefix)
            result.set_result(terraform)
        except OSError as error:
            result.set_exception(
                Blocked(f"Could not set Terraform up: {error}. Is the disk full, or TMPDIR not writable?")
            )
        except BaseException as error:
            result.set_exception(error)
