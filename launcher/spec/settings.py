"""What a launch is told besides JOB and INFRA: by keys of a launch file, by options, or by keyword arguments."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from launcher.spec import mounts, names, values
from launcher.spec.faults import SpecModel
from launcher.spec.job import Argument, Variable, argument, secret_name
from launcher.spec.sweep import MAX_PARALLEL, MAX_TRIALS
from launcher.spec.workspace import SETUP_WATCH
from launcher.spec.written_float import WrittenFloat

_ACCESS_TOKEN = re.compile(r"dckr_(pat|oat)_|gh[opsu]_\w{30}|github_pat_|gl(pat|dt)-|nvapi-")


def _pairs(form: str) -> Callable[[Any], Any]:
    """An option's KEY=VALUE words, as the mapping that a file has. They are not shown: one may be a secret."""

    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return value
        words = values.one_or_more(value)
        if not all(isinstance(word, str) and "=" in word for word in words):
            raise ValueError(f"write each as {form}")
        pairs = [(key.strip(), rest) for key, _, rest in (word.partition("=") for word in words)]
        values.no_duplicates(key for key, _ in pairs)
        return dict(pairs)

    return read


def _local_folder(value: Any) -> str:
    path = values.text(value)
    if not path.strip():
        raise ValueError("is empty. Write . for this folder. Is a shell variable unset?")
    if "://" in path:
        raise ValueError("must be a folder on this machine. A bucket goes in mounts")
    return path


def _script(value: Any) -> str:
    if isinstance(value, list):
        raise ValueError("must be text for a shell, not a list. In YAML, put | after the key and a command a line")
    return argument(value)


def _pattern(value: Any) -> str:
    if not (pattern := values.text(value).strip().removeprefix("./")) or re.search(r"[\r\n]|\\\Z|\A!\Z", pattern):
        raise ValueError(f"{values.shown(value)} is not a pattern such as requirements*.txt")
    return pattern


def _username(value: Any) -> str:
    if not re.fullmatch(r"[^\s:\x00-\x1f]{1,255}", name := values.text(value).strip()):
        raise ValueError("must be the name that you give `docker login`, with no space or colon")
    return name


def _password_name(value: Any) -> str:
    if _ACCESS_TOKEN.match(name := secret_name(value)):
        raise ValueError("looks like the token itself. Put that in Secret Manager, and give the secret's name")
    return name


def _notify_target(value: Any) -> str:
    """The URL is a secret, so no message shows it."""
    target = value.strip() if isinstance(value, str) else ""
    try:
        if not re.match(r"(?i)https?://", target):
            return secret_name(target)
        address = urlsplit(target)
        if address.hostname and address.port != 0 and re.fullmatch(r"[!-~]{1,2000}", target):
            return target
    except ValueError:
        pass
    raise ValueError("must be an http or https URL with no space in it, or the name of a secret that holds one")


def _sweep(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    pairs = _pairs('VARIABLE=A,B or VARIABLE=\'["A", "B"]\'; in a file, as VARIABLE: [A, B]')(value)
    return {variable: _listed(values.text(variable), written) for variable, written in pairs.items()}


def _listed(variable: str, written: str) -> Any:
    if not written.lstrip().startswith("["):
        parts = [part.strip() for part in written.split(",")] if written.strip() else []
        if "" in parts:
            raise ValueError(f"{variable} has an empty value. Drop the comma, or write a JSON list")
        return parts
    try:
        return json.loads(written, parse_float=WrittenFloat, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError):
        raise ValueError(f"{variable} begins with [ and is not a JSON list. Write {variable}=A,B") from None


def _trial_values(value: Any) -> tuple[str, ...]:
    if value in (None, "", []):
        raise ValueError("has no values, so there would be no trial. List some, or drop the variable")
    if isinstance(value, str) and "," in value:
        raise ValueError(f"could be one value or several. Write a list: [{values.text(value)[:40]}]")
    listed = values.one_or_more(value)
    if len(listed) > MAX_TRIALS:
        raise ValueError(f"has {len(listed)} values, and the limit is {MAX_TRIALS} trials. Split the sweep")
    if any(isinstance(item, list | dict) or item is None for item in listed):
        raise ValueError("has a value that is a list, a mapping or null. A variable holds text: put it in quotes")
    return values.no_duplicates(map(argument, listed))


def _with_schema(read: Callable[[Any], Any], **schema: Any) -> tuple[BeforeValidator, WithJsonSchema]:
    return BeforeValidator(read), WithJsonSchema(schema)


_SCALAR = {"type": ["string", "number", "boolean"]}
Flag = Annotated[bool, BeforeValidator(values.switch)]
Mounts = Annotated[
    dict[Annotated[str, BeforeValidator(mounts.folder)], Annotated[str, BeforeValidator(mounts.source)]],
    BeforeValidator(mounts.refuse_twins),
    *_with_schema(
        _pairs("/PATH=gs://BUCKET/PREFIX"),
        type="object",
        propertyNames={"pattern": "^/"},
        additionalProperties={"type": "string", "pattern": "^gs://"},
    ),
]
Trials = Annotated[
    dict[Variable, Annotated[tuple[str, ...], BeforeValidator(_trial_values)]],
    *_with_schema(
        _sweep,
        type="object",
        additionalProperties={"type": "array", "items": _SCALAR, "minItems": 1, "uniqueItems": True},
    ),
]


class Login(SpecModel):
    username: Annotated[str, BeforeValidator(_username)] = Field(description="As for `docker login`.")
    secret: Annotated[str, BeforeValidator(_password_name)] = Field(
        description="The name in Secret Manager of its password or token."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_an_option(cls, data: Any) -> Any:
        return _pairs("username=NAME,secret=SECRET")(values.comma_list(data)) if isinstance(data, str) else data


def _not_empty(sweep: dict[str, Any]) -> dict[str, Any]:
    if not sweep:
        raise ValueError("has no variable. Add one, as LR: [0.1, 0.01], or drop the key")
    return sweep


class Settings(SpecModel):
    """The keys of a launch file, other than `job` and `infra`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    project: Annotated[str, BeforeValidator(names.project_id)] | None = Field(
        None, description="The project's id. Default: `$LAUNCHER_PROJECT`."
    )
    bucket: Annotated[str, BeforeValidator(names.bucket_url)] | None = Field(
        None, description="`gs://NAME[/PREFIX]`, for records, logs and output. Default: `$LAUNCHER_BUCKET`."
    )
    image: Annotated[str, BeforeValidator(names.image_name)] | None = Field(
        None, description="The container image. Required to run a job."
    )
    workdir: Annotated[str, BeforeValidator(_local_folder)] | None = Field(
        None, description="A folder, relative to the file. It is sent to every node, as the job's current folder."
    )
    setup: Annotated[str, BeforeValidator(_script)] | None = Field(
        None, description="Shell commands that run in the job's container, on every node, before the job."
    )
    setup_watch: Annotated[
        tuple[Annotated[str, BeforeValidator(_pattern)], ...],
        *_with_schema(values.one_or_more, type=["string", "array"], items={"type": "string"}),
    ] = Field(
        SETUP_WATCH,
        description="On kept machines, `setup` is repeated when a file that matches changes. Default: "
        + ", ".join(f"`{pattern}`" for pattern in SETUP_WATCH)
        + ".",
    )
    mounts: Mounts = Field({}, description="Folder to `gs://BUCKET/PREFIX`. Read-only, unless that ends in `:rw`.")
    output_dir: Flag | None = Field(
        None, description="Give the job `LAUNCHER_OUTPUT_DIR`. If `true`, a mount that fails stops the job."
    )
    registry: Login | None = Field(None, description="`username` and `secret`, for a private registry.")
    keep: Flag = Field(False, description="Keep the machines after the job.")
    supervise: Flag | None = Field(None, description="Leave the search, recovery and clean-up to a small VM.")
    notify: Annotated[str, BeforeValidator(_notify_target)] | None = Field(
        None, repr=False, description="A webhook's URL, or the name of a secret that holds it."
    )
    sweep: Annotated[Trials, AfterValidator(_not_empty)] = Field(
        {}, description="Variable to a list of values: one trial for each combination."
    )
    parallel: Annotated[int, Field(ge=1, le=MAX_PARALLEL), BeforeValidator(values.whole_number)] = Field(
        1, description="How many clusters take a sweep's trials. Default: 1."
    )


class Overrides(Settings):
    """Options and keyword arguments: every key of the file, and what is meant for one launch only."""

    name: Annotated[str, BeforeValidator(values.cluster_name)] | None = None
    env: Annotated[
        dict[Variable, Argument], BeforeValidator(_pairs('NAME=VALUE; for a variable of this shell, NAME="$NAME"'))
    ] = {}
    setup_again: Flag = False
    fresh_output: Flag = False

    def over(self, file: Settings) -> "Overrides":
        """Mounts and a sweep's variables are added to the file's; all else replaces it."""
        kept = {key: getattr(file, key) for key in file.model_fields_set - self.model_fields_set}
        return self.model_copy(update=kept | {"mounts": file.mounts | self.mounts, "sweep": file.sweep | self.sweep})
