"""The `fields` parameter: `a,b/c,d(e,f)` keeps only those parts of a reply."""

import re
from typing import Any

from launcher.simulator.wire import Json


def partial_response(reply: Json, fields: str) -> Json:
    kept: Json = _select(reply, _parse(re.findall(r"[\w*]+|[(),/]", fields)))
    return kept


def _parse(tokens: list[str]) -> Json:
    tree: Json = {}
    while tokens and tokens[0] != ")":
        branch = tree.setdefault(tokens.pop(0), {})
        while tokens[:1] == ["/"]:
            branch = branch.setdefault(tokens[1], {})
            del tokens[:2]
        if tokens[:1] == ["("]:
            del tokens[0]
            branch.update(_parse(tokens))
            del tokens[0]
        if tokens[:1] == [","]:
            del tokens[0]
    return tree


def _select(value: Any, tree: Json) -> Any:
    if isinstance(value, list):
        return [_select(item, tree) for item in value]
    if not tree or not isinstance(value, dict):
        return value
    return {
        key: _select(item, tree[key if key in tree else "*"])
        for key, item in value.items()
        if key in tree or "*" in tree
    }
