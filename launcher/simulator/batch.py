"""Google's batch endpoint: several requests in one multipart message. gcloud uses it; the launcher does not."""

import email
import re
from collections.abc import Callable
from email.message import Message

from launcher.simulator.wire import Raw

_BOUNDARY = "batch_reply"


def answer_batch(headers: Message, content: bytes, answer: Callable[[str, str, Message, bytes], Raw]) -> Raw:
    parts = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content)
    reply = b""
    for part in parts.get_payload():
        assert isinstance(part, Message)
        first_line, _, rest = str(part.get_payload()).partition("\n")
        verb, url, _ = first_line.split()
        inner = answer(verb, url, headers, re.split(r"\r?\n\r?\n", rest + "\n\n", maxsplit=1)[1].strip().encode())
        head = f"--{_BOUNDARY}\r\nContent-Type: application/http\r\n"
        head += f"Content-ID: <response-{part['Content-ID'].strip('<>')}>\r\n\r\n"
        head += f"HTTP/1.1 {inner.status} -\r\nContent-Type: application/json\r\n\r\n"
        reply += head.encode() + inner.content + b"\r\n"
    return Raw(reply + f"--{_BOUNDARY}--".encode(), headers={"Content-Type": f"multipart/mixed; boundary={_BOUNDARY}"})
