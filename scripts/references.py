"""Writes the references that follow from the code. `make docs` runs it, and a test fails when they are stale."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from pydantic import BaseModel

from launcher.cli.main import cli
from launcher.spec.infra import Boot, Infra, Network
from launcher.spec.job import Steering
from launcher.spec.schemas import SPECS, json_schema
from launcher.spec.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
_GENERATED = re.compile(r"(?s)(<!-- generated: ([-\w]+) -->\n).*?(<!-- end -->)")
_MOST_NAMED = 4  # a meaning that more commands share is the option's usual one


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def keys_table(model: type[BaseModel]) -> str:
    rows = []
    schema = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        listed = re.search(r'"enum": (\[[^]]*\])', json.dumps(schema[name]))
        choices = ", ".join(f"`{value}`" for value in json.loads(listed[1]) if isinstance(value, str)) if listed else ""
        default = {True: "on", False: "off"}[field.default] if isinstance(field.default, bool) else field.default
        shown = f"; default `{default}`" if choices and default and isinstance(default, str) else ""
        rows.append((f"`{name}`", f"{field.description}{' Required.' * field.is_required()}", choices + shown))
    return table(("Key", "Meaning", "Values"), rows)


def commands_under(group: click.Group, parent: click.Context) -> Iterator[click.Context]:
    for name, command in group.commands.items():
        context = click.Context(command, parent, name)
        yield from commands_under(command, context) if isinstance(command, click.Group) else [context]


def commands_reference() -> str:
    """A row for each command, and one for each option, however many commands take it."""
    commands = []
    takers: dict[tuple[str, str, str], list[str]] = {}
    for context in commands_under(cli, click.Context(cli, None, "")):
        command, path, names = context.command, context.command_path.strip(), []
        for option in command.params:
            record = option.get_help_record(context)
            if record and isinstance(option, click.Option) and option.name != "as_json":
                names.append(max(option.opts, key=len))
                takers.setdefault((names[-1], *record), []).append(path)
        usage = " ".join([path, *command.collect_usage_pieces(context)[1:]])
        commands.append((f"`{usage}`", command.get_short_help_str(200), " ".join(f"`{name}`" for name in names)))
    meanings, options = Counter(name for name, *_ in takers), []
    for (name, written, meaning), paths in sorted(takers.items(), key=lambda item: item[0][0].lstrip("-").lower()):
        is_exception = meanings[name] > 1 and len(paths) <= _MOST_NAMED
        whose = f" of {', '.join(f'`{path}`' for path in paths)}" * is_exception
        options.append((f"`{written}`{whose}", meaning))
    return "\n\n".join([table(("Command", "Does", "Options"), commands), table(("Option", "Meaning"), options)])


def module_reference(folder: Path) -> str:
    def entries(kind: str, file: str) -> list[tuple[str, str, str]]:
        found = re.findall(rf'(?ms)^{kind} "(\w+)" {{\n(.*?)^}}', (folder / file).read_text())
        return [(name, json.loads(re.findall(r'description += (".*")', body)[0]), body) for name, body in found]

    variables = []
    for name, description, body in entries("variable", "variables.tf"):
        kind = re.findall(r"(?s)  type += (.*?)\n  (?:default|validation)|  type += (.*)", body)[0]
        fields = re.findall(r"(\w+) += ", "".join(kind))
        shape = "".join(kind).strip().partition("{")[0] + (
            f"{{{', '.join(fields)}}}" + ")" * "".join(kind).partition("{")[0].count("(") if fields else ""
        )
        default = re.search(r"(?m)^  default += (.*)", body)
        variables.append((f"`{name}`", description, f"`{shape}`", f"`{default[1]}`" if default else "required"))
    outputs = [(f"`{name}`", description) for name, description, _ in entries("output", "outputs.tf")]
    return "\n\n".join(
        [table(("Variable", "Meaning", "Type", "Default"), variables), table(("Output", "Meaning"), outputs)]
    )


def generated() -> dict[Path, str]:
    """Each file with what it should hold."""
    tables: dict[str, type[BaseModel]] = {
        "infra": Infra,
        "network": Network,
        "boot": Boot,
        "job": Steering,
        "launch": Settings,
    }
    files = {ROOT / f"schemas/{spec}.json": json.dumps(json_schema(spec), indent=2) + "\n" for spec in SPECS}
    for page in [*ROOT.glob("docs/*.md"), *ROOT.glob("modules/*/README.md"), *ROOT.glob("terraform/*/README.md")]:

        def section(found: re.Match[str], page: Path = page) -> str:
            name = found[2]
            text = (
                module_reference(page.parent)
                if name == "module"
                else commands_reference()
                if name == "commands"
                else keys_table(tables[name])
            )
            return f"{found[1]}{text}\n{found[3]}"

        files[page] = _GENERATED.sub(section, page.read_text())
    return files


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
