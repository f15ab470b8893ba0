"""Where things lie in the bucket. Nodes need only runs/ and output/, so they can be kept from state and plans."""

from dataclasses import dataclass

RECORDS = "launcher/records/"
RUNS = "launcher/runs/"
HISTORY = "launcher/history/"
FOUNDATIONS = "launcher/foundations/"
ENVIRONMENTS = "launcher/environments/"


@dataclass(frozen=True)
class Paths:
    name: str

    @property
    def record(self) -> str:
        return f"{RECORDS}{self.name}.json"

    @property
    def state(self) -> str:
        return f"launcher/state/{self.name}"

    @property
    def output(self) -> str:
        return f"output/{self.name}"

    @property
    def shared(self) -> str:
        """The folder that launcher and nodes share."""
        return RUNS + self.name

    @property
    def lease(self) -> str:
        return f"{self.shared}/lease.json"

    @property
    def control(self) -> str:
        return f"{self.shared}/control/"

    def run(self, run_id: str) -> str:
        return f"{self.shared}/{run_id}/"

    def attempts(self, run_id: str) -> str:
        return f"launcher/attempts/{self.name}/{run_id}/"
