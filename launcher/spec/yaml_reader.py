"""YAML, held to what JSON can say."""

import re
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from launcher.spec.reader import WrittenFloat


class _JsonConstructor(SafeConstructor):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, _ in node.value:
            if key.id != "scalar":
                raise ValueError("a key is a list or a mapping; is a {{ template }} left unquoted?")
            if key.tag != "tag:yaml.org,2002:merge":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_number(self, node: Any) -> Any:
        """007 and 1_000 are more likely a name than a number: they stay as written."""
        if re.fullmatch(r"[-+]?(0|[1-9]\d*)", node.value):
            return int(node.value)
        is_float = re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", node.value)
        return WrittenFloat(node.value) if is_float else node.value


for _tag in ("int", "float"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonConstructor.construct_number)
for _tag in ("timestamp", "value"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_scalar)
for _tag in ("binary", "set", "omap", "pairs"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_undefined)


def parse_yaml(text: str) -> Any:
    """Raises ValueError with a message for the user."""
    text = re.sub(r"(?m)^[ \xa0]*(-[ \xa0]+)?([\w-]+:[ \xa0]+)?", lambda start: start[0].replace("\xa0", " "), text)
    if curled := re.search(r"(?m)^ *(- +)?([\w-]+: +\[?)?[\u201c\u2018].*", text):
        raise ValueError(f"{curled[0].strip()[:50]!r} has curly quotes, which YAML keeps as text. Use straight ones.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return yaml.load(text + "\n")
    # The parser lets the last three out on malformed tags and directives.
    except (YAMLError, ValueError, AssertionError, LookupError, TypeError, AttributeError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(
            f"it is not valid YAML{where}: {getattr(error, 'problem', None) or error}. Correct it there."
        ) from None
