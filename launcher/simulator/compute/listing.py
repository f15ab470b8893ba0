"""Compute Engine's list calls: filters, pages and aggregation."""

import re
from collections.abc import Callable

from launcher.simulator.wire import Call, Json, invalid, page, relative

Test = Callable[[Json], bool]
_TOKEN = re.compile(
    r"""(?P<field>[-\w.]+)\s*(?P<operator>\seq\s|\sne\s|!=|=)\s*(?P<value>"[^"]*"|'[^']*'|[^\s()]+)|[()]|[^\s()]+"""
)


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
    if not expression.strip():
        return items
    try:
        tokens = list(_TOKEN.finditer(expression))
        test = _all_of(tokens)
        if tokens:
            raise ValueError
    except (ValueError, IndexError, re.error):
        raise invalid("filter", expression, "Invalid list filter expression.") from None
    return [item for item in items if test(item)]


def _all_of(tokens: list[re.Match[str]]) -> Test:
    """In Google's filters, OR binds tighter than AND, and AND may be left out."""
    groups = [[_one(tokens)]]
    while tokens and tokens[0][0] != ")":
        joint = tokens.pop(0)[0] if tokens[0][0] in ("AND", "OR") else "AND"
        groups += [[]] * (joint == "AND")
        groups[-1].append(_one(tokens))
    return lambda item: all(any(test(item) for test in group) for group in groups)


def _one(tokens: list[re.Match[str]]) -> Test:
    token = tokens.pop(0)
    if token[0] == "(":
        test = _all_of(tokens)
        tokens.pop(0)
        return test
    if token["field"] is None:
        raise ValueError
    operator, value = token["operator"].strip(), token["value"].strip("\"'")
    pattern = re.compile(value if operator in ("eq", "ne") else re.escape(value))
    outer, _, inner = token["field"].partition(".")

    def matches(item: Json) -> bool:
        found = item.get(outer, {}).get(inner, "") if inner else item.get(outer, "")
        return bool(pattern.fullmatch(str(found))) == (operator in ("eq", "="))

    return matches
