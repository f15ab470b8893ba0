"""tests/fixtures/formats has a sample of every version of every stored format. Never edit one: add the next."""

import json

import pytest

from launcher.capacity.candidates import in_order
from launcher.gitops.review import Review
from launcher.job.channel import Status, Verdict
from launcher.simulator.scenario import Scenario
from launcher.simulator.server import Simulator
from launcher.spec.infra import Infra
from launcher.store import formats
from launcher.store.foundation import Foundation
from launcher.store.history import Sighting
from launcher.store.lease import Claim
from launcher.store.record import Attempt, Record
from tests.harness import FAR, REPOSITORY, A, B, C
from tests.model import candidates_in

SAMPLES = REPOSITORY / "tests/fixtures/formats"
MODELS = {
    "record": Record,
    "attempt": Attempt,
    "lease": Claim,
    "history": Sighting,
    "status": Status,
    "verdict": Verdict,
    "foundation": Foundation,
    "plan": Review,
}


def holds(kept, sample):
    if isinstance(sample, dict):
        return all(key in kept and holds(kept[key], value) for key, value in sample.items())
    return len(kept) == len(sample) and all(map(holds, kept, sample)) if isinstance(sample, list) else kept == sample


@pytest.mark.parametrize(("name", "model"), MODELS.items())
def test_every_released_version_opens_whole_and_a_newer_one_is_refused(name, model):
    newest = model.model_fields["version"].default
    for version in range(1, newest + 1):
        text = (SAMPLES / f"{name}-{version}.json").read_text()
        assert holds(json.loads(formats.load(model, text, name).model_dump_json()), json.loads(text))
    with pytest.raises(formats.TooNew, match="Upgrade"):
        formats.load(model, json.dumps({"version": newest + 1}), name)
    with pytest.raises(formats.Damaged):
        formats.load(model, text[:10], name)


def test_orders_keep_every_key_that_a_released_agent_reads():
    from types import SimpleNamespace

    from launcher.job.channel import Channel

    record, written = Record.model_validate_json((SAMPLES / "record-1.json").read_text()), {}
    bucket = SimpleNamespace(url=record.request.bucket, write=written.__setitem__)
    Channel(bucket, record).send_orders(record.check, record.jobs[-1])
    assert holds(json.loads(*written.values()), json.loads((SAMPLES / "orders-1.json").read_text()))


def test_a_saved_simulator_opens(tmp_path):
    (tmp_path / "cloud.json").write_bytes((SAMPLES / "simulator-1.json").read_bytes())
    with Simulator(Scenario(), folder=tmp_path) as simulator:
        assert simulator.cloud.state()["resources"] == ["projects/p/global/networks/kept"]


@pytest.mark.parametrize(
    ("minutes_ago", "keys", "order"),
    [
        (1, {}, [FAR, C, A, B]),
        (30, {}, [FAR, C, A, B]),
        (600, {}, [A, FAR, C, B]),
        (2000, {}, [A, B, C, FAR]),
        (1, {"zones": [A]}, [C, FAR, A, B]),
        (30, {"zones": [A]}, [A, B, C, FAR]),
    ],
)
def test_history_orders_and_fades(minutes_ago, keys, order):
    now, at = 10**6, 10**6 - minutes_ago * 60
    history = {
        f"on-demand/{A}": Sighting(at=at, granted=0, refused=True),
        f"on-demand/{B}": Sighting(at=at + 1, granted=1, refused=True),
        f"on-demand/{C}": Sighting(at=at, granted=5, refused=True),  # too few for someone else; enough for us
        f"on-demand/{FAR}": Sighting(at=at, granted=2, refused=False),
    }
    infra = Infra(name_prefix="x", zone=A, machine_type="g2-standard-4", node_count=2, **keys)
    assert [candidate.zone for candidate in in_order(candidates_in([A, B, C, FAR]), infra, history, {}, now)] == order
