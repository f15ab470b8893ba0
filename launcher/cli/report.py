"""`report`: a run's story as one HTML page that needs nothing else."""

import time
from pathlib import Path

import jinja2

from launcher.cli.job_output import harmless
from launcher.cli.runner import Invocation
from launcher.cli.tables import price
from launcher.flow.result import as_of_now, result_of
from launcher.flow.story import story_of
from launcher.spec.values import describe_duration


def report(call: Invocation, name: str, bucket: str | None, output: str | None) -> None:
    context = call.context(name, bucket)
    record = as_of_now(context, context.records.require())
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launcher.cli"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(price=price, duration=describe_duration, harmless=harmless)
    page = environment.get_template("report.html.j2").render(
        result=result_of(record),
        story=story_of(context, record),
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(record.created_at)),
        is_simulated=call.is_simulated,
    )
    path = Path(output or f"{context.name}-report.html")
    path.write_text(page, "utf-8", errors="replace")
    call.result = {"name": context.name, "path": str(path.resolve())}
    call.say(str(path.resolve()))
