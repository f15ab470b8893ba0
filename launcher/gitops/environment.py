"""An environment as its folder describes it: values, and one file for each cluster or job."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher import __version__, shipped
from launcher.errors import BadInput
from launcher.gitops.values_file import Values, read_values
from launcher.spec import values
from launcher.spec.faults import plain_keys
from launcher.spec.reader import Document, as_json, read_file
from launcher.spec.request import Parsed, build_request
from launcher.staging.agent_zip import agent_zip

_KEYS = ("image", "job", "infra", "keep")
_SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(frozen=True)
class Spec:
    file: Path
    parsed: Parsed
    keep: bool


@dataclass(frozen=True)
class Environment:
    name: str
    folder: Path
    values: Values
    specs: dict[str, Spec]  # by cluster name

    @property
    def bucket(self) -> str:
        return _bucket(self.name, self.values)

    def foundation_variables(self) -> dict[str, Any]:
        own = self.values.model_dump(exclude={"policy", "bucket"})
        return own | {"environment": self.name, "bucket": self.bucket.removeprefix("gs://")}

    def digest(self) -> str:
        """Of all that a plan is made from: the specs as read, and the launcher's own modules."""
        specs = {name: [spec.parsed.request.model_dump(mode="json"), spec.keep] for name, spec in self.specs.items()}
        for request, _ in specs.values():
            if isinstance(request, dict) and request["job"]:
                request["job"]["text"] = json.loads(request["job"]["text"])
        digest = hashlib.sha256(json.dumps([__version__, self.values.model_dump(), specs], sort_keys=True).encode())
        sources = [path for part in ("modules", "terraform") for path in (shipped.ROOT / part).rglob("*")]
        for path in sorted(
            path for path in sources if path.suffix in (".tf", ".sh", ".py") and ".terraform" not in path.parts
        ):
            digest.update(path.read_bytes())
        digest.update(shipped.catalog_file().read_bytes() + agent_zip())
        return digest.hexdigest()[:20]


def read_environment(written: str) -> Environment:
    name, root = values.word(written), Path("environments")
    known = sorted(path.parent.name for path in root.glob("*/values.tfvars"))
    if name not in known:
        where = f"It has {', '.join(known)}." if known else "Run this where that folder is."
        raise BadInput(f"environments/ has no {written!r} with a values.tfvars. {where}")
    folder = root / name
    settings = read_values(folder / "values.tfvars")
    specs: dict[str, Spec] = {}
    faults = []
    for file in sorted(
        path for path in (folder / "clusters").glob("*") if not path.name.startswith(".") and path.suffix != ".md"
    ):
        try:
            spec = _read_spec(file, name, settings)
        except BadInput as error:
            faults.append(str(error) if str(error).startswith(str(file)) else f"{file}: {error}")
            continue
        if twin := specs.get(spec.parsed.request.name):
            faults.append(f"{file} and {twin.file} have the same name_prefix. Change one.")
        specs[spec.parsed.request.name] = spec
    if faults:
        raise BadInput("\n".join(faults))
    return Environment(name, folder, settings, specs)


def _bucket(name: str, settings: Values) -> str:
    return settings.bucket or f"gs://{settings.project_id.rpartition(':')[2]}-launcher-{name}"


def _read_spec(file: Path, environment: str, settings: Values) -> Spec:
    # Passing over it would read as "removed", and tear its cluster down.
    if file.suffix.lower() not in _SUFFIXES:
        raise BadInput(f"its name must end in {', '.join(_SUFFIXES)}. Rename it, or move it out of clusters/.")
    document = read_file(file, str(file))
    try:
        data = plain_keys(document.data, _KEYS)
        keep = values.switch(data.get("keep", False))
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    if key := min(data.keys() - {*_KEYS, "$schema"}, default=None):
        raise BadInput(f"{key!r} is not a known key.{values.nearest(key, _KEYS) or ' Known: image, job, infra, keep.'}")
    if (
        not isinstance(data.get("infra"), dict)
        or not isinstance(data.get("job", {}), dict)
        or ("job" in data and "image" not in data)
    ):
        raise BadInput('it needs "infra", an object; and, to run a job, "image" and perhaps "job", an object.')
    given = {"PROJECT": settings.project_id, "BUCKET": _bucket(environment, settings)} | (
        {"IMAGE": data["image"]} if "image" in data else {}
    )
    job = Document("job", data.get("job", {}), as_json(data.get("job", {}))) if "image" in data else None
    has_network = any(values.word(key) in ("network", "foundation") for key in data["infra"])
    parsed = build_request(
        given, job, Document("infra", data["infra"] | ({} if has_network else {"foundation": environment}))
    )
    parsed.notes += document.notes
    return Spec(file, parsed, keep)
