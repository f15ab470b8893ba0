"""Every stored document carries a version. A newer one is refused, never guessed at."""

import json
from typing import TypeVar

from pydantic import BaseModel

from launcher.errors import Blocked


class Versioned(BaseModel):
    version: int = 1


V = TypeVar("V", bound=Versioned)


class Damaged(Blocked):
    pass


class TooNew(Blocked):
    pass


def load(model: type[V], content: bytes | str, where: str) -> V:
    known = model.model_fields["version"].default
    try:
        data = json.loads(content)
        if data["version"] > known:
            raise TooNew(
                f"{where} has format version {data['version']}, from a newer accel-launcher; "
                f"this one reads up to {known}. Upgrade the launcher."
            )
        return model.model_validate(data)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Damaged(f"{where} is damaged ({type(error).__name__}).") from None
