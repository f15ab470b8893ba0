"""Compute Engine's list calls: filters, pages and aggregation."""

import re

from launcher.simulator.wire import Call, Json, invalid, page, relative

_TERM = re.compile(r"""\s*(\w+)\s*(\seq\s|\sne\s|!=|=)\s*(?:"([^"]*)"|'([^']*)'|(\S+))\s*""")


def listed(items: list[Json], call: Call, page_size: int) -> Json:
    return page(_filtered(items, call.args.get("filter", "")), call, page_size)


def aggregated(items: list[Json], call: Call, page_size: int) -> Json:
    reply = listed(items, call, page_size)
    collection = call.path.rpartition("/")[2]
    # Google also names the scopes that hold nothing, each with a warning in place of a list.
    scopes: Json = {"regions/africa-south1": {"warning": {"code": "NO_RESULTS_ON_PAGE", "message": "No results."}}}
    for item in reply.get("items", []):
        parts = relative(item["selfLink"]).split("/")
        scope = "global" if parts[2] == "global" else "/".join(parts[2:4])
        scopes.setdefault(scope, {}).setdefault(collection, []).append(item)
    return reply | {"items": scopes}


def _filtered(items: list[Json], expression: str) -> list[Json]:
    expression = expression.strip()
    if not expression:
        return items
    terms = re.split(r"\)+\s*(?:AND)?\s*\(+", expression.strip("()")) if expression[0] == "(" else [expression]
    for term in terms:
        parsed = _TERM.fullmatch(term)
        labelled = re.fullmatch(r"\s*labels\.([-\w]+)\s*=\s*\"?([-\w]*)\"?\s*", term)
        if labelled:
            items = [item for item in items if item.get("labels", {}).get(labelled[1]) == labelled[2]]
        elif parsed:
            name, operator, value = parsed[1], parsed[2].strip(), parsed[3] or parsed[4] or parsed[5] or ""
            pattern = re.compile(value if operator in ("eq", "ne") else re.escape(value))
            wanted = operator in ("eq", "=")
            items = [item for item in items if bool(pattern.fullmatch(str(item.get(name, "")))) == wanted]
        else:
            raise invalid("filter", expression, "Invalid list filter expression.")
    return items
