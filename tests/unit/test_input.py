"""Input as people really write it: the same result as clean input, or a message that names the cause."""

import json
import re

import pytest
from ruamel.yaml import YAML

from launcher.errors import BadInput
from launcher.gitops.environment import read_environment
from launcher.simulator.scenario import Scenario
from launcher.spec import names, values
from launcher.spec.launch import read_launch
from launcher.spec.reader import MAX_BYTES, read_bytes, read_file
from launcher.spec.request import RUN_FORMS, parse_arguments
from launcher.spec.tpu import parse_tpu
from tests.harness import REPOSITORY, launcher

JOB, INFRA = ((REPOSITORY / "examples/original" / name).read_text().strip() for name in ("job.json", "infra.json"))
SAVED = {
    "bom": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode() + b"\r\n\r\n",
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-no-bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no-break-spaces": lambda text: re.sub(r"(?m)(?<=[:=]) |^ +", lambda m: "\xa0" * len(m[0]), text).encode(),
    "dos-end-mark": lambda text: text.encode() + b"\x1a",
}
TYPED = {
    "curly": lambda text: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text),
    "half-curly": lambda text: re.sub(r'"([^"]*)"', '"\\1\u201d', text),
    "trailing-comma": lambda text: text[:-1] + ",}",
    "comments": lambda text: "// it's mine\n# so is this\n" + text.replace("{", '{ /* "x" */', 1),
    "single-quotes": lambda text: text.replace('"', "'"),
    "python": lambda text: repr(json.loads(text)),
    "quoted-twice": json.dumps,
    "escaped-quotes": lambda text: text.replace('"', '\\"'),
    "cmd-kept-the-single-quotes": lambda text: f"'{text}'",
    "fenced": lambda text: f"```json\n{text}\n```",
    "zero-width": lambda text: "\u200b" + text.replace('":', '":\u200b'),
}


def parse(job=JOB, infra=INFRA, project="p1", image="img", bucket="gs://b"):
    return parse_arguments([project, image, bucket, job, infra], RUN_FORMS)


def infra_with(**keys):
    return json.dumps({key: value for key, value in (json.loads(INFRA) | keys).items() if value is not None})


def assert_clean(parsed):
    assert parsed.request.same_job(parse().request) and parsed.request.infra == parse().request.infra


@pytest.mark.parametrize("form", TYPED.values(), ids=TYPED)
def test_typed_forms(form):
    parsed = parse(form(JOB), form(INFRA))
    assert_clean(parsed)
    assert [note.partition(":")[0] for note in parsed.notes] == ["INFRA", "JOB"]
    scenario = (REPOSITORY / "examples/demo/scenario.json").read_text().strip()
    assert Scenario(**read_bytes(form(scenario).encode(), "s").data) == Scenario.model_validate_json(scenario)


@pytest.mark.parametrize("form", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_saved_forms(form, suffix, tmp_path):
    for name, text in (("job", JOB), ("infra", INFRA)):
        path = tmp_path / f"{name}.{suffix}"
        (
            YAML().dump(json.loads(text), path)
            if suffix == "yaml"
            else path.write_text(json.dumps(json.loads(text), indent=2))
        )
        path.write_bytes(form(path.read_text()))
    assert_clean(parse(f"@{tmp_path}/job.{suffix}", f"@{tmp_path}/infra.{suffix}"))


@pytest.mark.parametrize("form", SAVED.values(), ids=SAVED)
def test_saved_forms_of_an_environment(form, tmp_path, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    clean = read_environment("dev").digest()
    for source in (REPOSITORY / "environments/dev").rglob("*.*"):
        copy = tmp_path / source.relative_to(REPOSITORY)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(form(source.read_text()))
    monkeypatch.chdir(tmp_path)
    assert read_environment(" Dev").digest() == clean


def test_a_terminals_line_breaks():
    assert_clean(parse(*((REPOSITORY / f"tests/fixtures/{name}-wrapped.txt").read_text() for name in ("job", "infra"))))
    for at in range(1, len(INFRA)):
        assert_clean(parse(infra=INFRA[:at] + "\r\n" + INFRA[at:]))


@pytest.mark.parametrize(
    "keys",
    [
        {"node_count": "2", "gpu_count": 8.0},
        {"zone": " US-Central1-A ", "machine_type": "A3-HighGPU-8g "},
        {"zone": "https://www.googleapis.com/compute/v1/projects/p/zones/us-central1-a"},
        {"zone": "us\u2011central1\u2013a"},
        {"node_count": None, " Node Count": 2},
        {"node_count": None, "nodeCount": "2.0"},
        {"gpudirect": "TRUE", "external_ip": "false", "max_run": "168h"},
    ],
)
def test_loose_values(keys):
    assert_clean(parse(infra=infra_with(**keys)))


@pytest.mark.parametrize(
    ("torch", "cause"),
    [
        ({"cuda": "12.4"}, "needs a `version`"),
        ({"version": "2.5.1", "cuda": "new"}, "`cuda` must be a version"),
        ({"version": "2.5.1", "cuda": "12.4", "architectures": [90]}, "`architectures` must be a list"),
        ("2.5.1", "node.torch"),
    ],
)
def test_a_scenarios_torch_that_no_probe_could_report_is_refused(torch, cause, tmp_path):
    (tmp_path / "scenario.json").write_text(json.dumps({"node": {"torch": torch}}))
    infra = {"name_prefix": "a", "zone": "us-central1-a", "machine_type": "g2-standard-4"}
    said = launcher("check", "my-project", "local", "gs://b", {}, infra, f"--simulate={tmp_path}/scenario.json")
    assert cause in said.expect(2).err


def test_aliases():
    assert (
        Scenario(**{"Speed ": "30", "ZONES": {" US-central1-a": {"Capacity": 2.0}}}).zone("us-central1-a").capacity == 2
    )
    assert parse(infra=infra_with(provisioning="Preemptible")).request.infra.ways == ("spot",)
    assert {values.duration(text) for text in ("90m", "1h30m", "1.5h", 5400, "5400", "1 hour 30 min")} == {5400}
    assert {names.bucket_url(text) for text in ("gs://b/x/", "/gcs/b/x", " b//x", "GS://B/x")} == {"gs://b/x"}
    assert (
        parse(project="example.com:proj", infra=infra_with(zone="us-central1-ai1a")).request.infra.zone
        == "us-central1-ai1a"
    )
    assert (
        parse(infra=infra_with(machine_type="a9-megagpu-16g", gpu_type=None, gpu_count=None)).request.hardware.family
        is None
    )


@pytest.mark.parametrize(
    ("written", "name", "hosts", "topology", "machine_type"),
    [
        ("v3-8", "v3-8", 1, None, None),
        ("V5e-16", "v5litepod-16", 4, "4x4", None),
        ("v4-32", "v4-32", 4, "2x2x4", None),
        ("v5p-256", "v5p-256", 32, "4x4x8", "ct5p-hightpu-4t"),
        ("v6e-8", "v6e-8", 1, None, "ct6e-standard-8t"),
        ("tpu-v6e-128", "v6e-128", 32, "8x16", "ct6e-standard-4t"),
        ("tpu7x-16", "tpu7x-16", 2, "2x2x2", "tpu7x-standard-4t"),
    ],
)
def test_a_tpus_shape_follows_from_its_type(written, name, hosts, topology, machine_type):
    tpu = parse_tpu(written)
    assert (tpu.name, tpu.hosts, tpu.topology, tpu.machine_type) == (name, hosts, topology, machine_type)


def test_a_jobs_own_text_is_never_altered(tmp_path):
    own = {
        "Say ": "\u201chi\u201d\xa0// not a comment, 'nor' this,}",
        "ENV": "prod",
        "N": "2",
        "big": 10**30,
        "half": "\U0001f680",
    }
    assert json.loads(parse(json.dumps(own, ensure_ascii=False)[:-1] + ",}").request.job.text) == own
    assert parse(' {"a":  1.10}').request.job.text == '{"a":  1.10}'
    (tmp_path / "j.yaml").write_text("env: {V: 3.10, ID: 007, ON: no, DAY: 2026-01-02}\n1: x")
    assert parse(f"@{tmp_path}/j.yaml").request.job.env == {"V": "3.10", "ID": "007", "ON": "no", "DAY": "2026-01-02"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"infra": INFRA[:-1] + ', "zone": "x"}'}, "'zone' is a duplicate"),
        ({"infra": infra_with(Zone="us-east4-a")}, "'zone' is a duplicate"),
        ({"infra": INFRA.replace('"', "")}, "PowerShell"),
        ({"job": INFRA, "infra": JOB}, "swapped"),
        ({"project": ""}, "PROJECT is empty"),
        ({"project": "123456"}, "project number"),
        ({"infra": infra_with(zone="us-central1")}, "is a region"),
        ({"infra": infra_with(machine_type="a3highgpu8g")}, "Did you mean 'a3-highgpu-8g'"),
        ({"infra": infra_with(name_prefix="x" * 59)}, "too long"),
        ({"infra": infra_with(node_count=2.5)}, "whole number"),
        ({"infra": infra_with(node_count="1.000")}, "fraction or thousands"),
        ({"infra": infra_with(node_count=True)}, "whole number"),
        ({"infra": infra_with(node_count=2001)}, "2000"),
        ({"infra": infra_with(zones=[f"us-west{n}-a" for n in range(65)])}, "64"),
        ({"infra": infra_with(max_run=0)}, "at once or never"),
        ({"infra": infra_with(max_run="none", provisioning="flex-start")}, "as Google requires"),
        ({"infra": infra_with(machine_type="a4-highgpu-8g", gpu_type=None)}, "not sold as on-demand"),
        ({"infra": infra_with(labels={"team": "${x}"})}, "labels.team"),
        ({"infra": infra_with(network={"nmae": "x"})}, "Did you mean 'name'"),
        ({"image": "--privileged"}, "not a container image"),
        ({"bucket": "gs://b/e\u0301"}, "NFC"),
        ({"job": '{"command": "a\nb"}'}, "line break"),
        ({"job": '{"path": "C:\\Users"}'}, "backslash"),
        ({"job": '{"command": ["a\\u0000"]}'}, "NUL"),
        ({"job": '{"env": {"A": "\\ud800"}}'}, "surrogate"),
        ({"job": '{"lr": NaN}'}, "not a number"),
        ({"job": '{"secrets": {"LD_PRELOAD": "x"}}'}, "cannot hold a secret"),
        ({"job": "job.json"}, "@job.json"),
        ({"job": "@/no/such/file"}, "cannot read"),
        ({"job": "[]"}, "must be an object"),
        ({"job": '{"a":' * 100_000}, "deeper than the limit"),
        ({"job": '{"a":"' + "x" * MAX_BYTES + '"}'}, "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_refused_by_name(arguments, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        parse(**arguments)


@pytest.mark.parametrize("sweep", ["L\udcff=1,", "L\udcff=[1", {"LR": "1,\udcff"}], ids=ascii)
def test_a_byte_that_is_not_text_is_named_even_beside_another_fault(sweep):
    with pytest.raises(BadInput, match=r"--sweep.*which is not text"):
        read_launch(["p", "i", "gs://b", JOB, INFRA], RUN_FORMS, {"sweep": sweep})


def test_a_scenarios_role_that_is_not_text_is_shown_escaped():
    with pytest.raises(ValueError, match=re.escape(r"lack 'roles/viewer\udcff'")):
        Scenario(roles={"user": ["viewer\udcff"]})


def test_shifted_and_split_arguments_are_explained():
    with pytest.raises(BadInput, match=r"\$PROJECT_ID"):
        parse_arguments(["gcr.io/x/y", "gs://b", JOB, INFRA], RUN_FORMS)
    with pytest.raises(BadInput, match="split a JSON argument"):
        parse_arguments(["p", "i", "gs://b", "{}", *INFRA.split()], RUN_FORMS)


def test_all_faults_are_reported_at_once():
    with pytest.raises(BadInput) as refused:
        parse('{"restarts": "many"}', infra_with(zone="us-central1", gpu_count=4, rase=2), bucket="s3://b")
    assert all(key in str(refused.value) for key in ("BUCKET", "restarts:", "zone:", "gpu_count:", "rase:"))


def test_a_value_that_may_be_secret_is_not_echoed():
    for arguments in (
        {"job": '{"secrets": {"T": "hf_abc/DEF=="}}'},
        {"infra": infra_with(ssh_keys="-----BEGIN hf_abc")},
    ):
        with pytest.raises(BadInput) as refused:
            parse(**arguments)
        assert "hf_abc" not in str(refused.value)


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [x,x,x,x,x,x,x,x,x]\n"
        + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
        "a: &a [*a]",
        "- " * 100_000,
        "a: {{ x }}",
        "a: 1\na: 2",
        "a: !!binary x",
    ],
    ids=["alias-bomb", "cycle", "deep", "template", "duplicate", "tag"],
)
def test_yaml_that_json_cannot_say_is_refused(text, tmp_path):
    (tmp_path / "x.yaml").write_text(text)
    with pytest.raises(BadInput):
        read_file(tmp_path / "x.yaml", "JOB")


def test_the_originals_form_reads_an_empty_argument_from_the_bucket():
    stored = {"gs://b/train_config.json": JOB.encode(), "gs://b/cluster.json": INFRA.encode()}
    request = parse_arguments(
        ["p1", "img", "/gcs/b", "0", "0", "0", "", ""], RUN_FORMS, lambda url, _: stored[url]
    ).request
    assert (request.name, request.original_arguments, request.job.text) == ("megatron-gpt", ("0", "0"), JOB)
