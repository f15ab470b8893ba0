import re


def blocks(page, language="sh"):
    """The page's fenced blocks of one language. `sh` blocks are run by the tests; `console` ones cannot be."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())
