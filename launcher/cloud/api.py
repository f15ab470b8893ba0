"""Google's JSON APIs through its discovery client, with paging, retries and a deadline on every call."""

import http.client
import json
import threading
import uuid
from collections.abc import Iterator
from functools import reduce
from typing import Any

import google.auth.exceptions
import google_auth_httplib2
import httplib2
from googleapiclient.discovery import build_from_document
from googleapiclient.discovery_cache import get_static_doc
from googleapiclient.errors import HttpError

from launcher.cloud.refusals import classify
from launcher.cloud.retry import RETRY_SECONDS, CloudError, call_timeout, with_retries
from launcher.cloud.session import Session

Json = dict[str, Any]


class Api:
    """One version of one API, such as compute.v1. Safe to share between threads."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._lock, self._threads = threading.Lock(), threading.local()
        self._document: Json = {}
        self._collections: dict[str, Any] = {}

    def call(self, method: str, *, seconds: float = RETRY_SECONDS, **parameters: Any) -> Json:
        """`method` is as in the API's reference: "instanceGroupManagers.resize". Retries last `seconds`."""
        path, _, verb = method.rpartition(".")
        collection = self._collection(path)
        description = reduce(lambda node, key: node["resources"][key], path.split("."), self._document)["methods"][verb]
        if "requestId" in description.get("parameters", {}):
            parameters["requestId"] = str(uuid.uuid4())  # the same on each retry, so a lost reply buys nothing twice
        request = getattr(collection, verb)(**parameters)
        return with_retries(lambda: self._send(request), seconds)

    def items(self, method: str, key: str = "items", **parameters: Any) -> Iterator[Json]:
        """Every item of a list, or of an aggregated list, over all its pages."""
        while True:
            reply = self.call(method, **parameters)
            if method.endswith(".aggregatedList"):
                collection = method.partition(".")[0]
                yield from (item for scope in reply.get("items", {}).values() for item in scope.get(collection, []))
            else:
                yield from reply.get(key, [])
            if not reply.get("nextPageToken"):
                return
            parameters["pageToken"] = reply["nextPageToken"]

    def _send(self, request: Any) -> Json:
        # Taken out while in use, so that a connection left half read by a fault or a signal is never used again.
        connection = self._threads.__dict__.pop("connection", None) or self._connect()
        try:
            reply: Json = request.execute(http=connection)
        except HttpError as error:
            raise CloudError.from_reply(error.resp.status, error.content) from None
        except google.auth.exceptions.RefreshError as error:
            raise CloudError(classify([f"Google refused the credentials: {error.args[0]}"], 401), 401) from None
        except (
            OSError,
            http.client.HTTPException,
            httplib2.HttpLib2Error,
            google.auth.exceptions.TransportError,
        ) as error:
            raise CloudError.no_answer(f"the {self._name} API", error) from None
        self._threads.connection = connection
        return reply

    def _connect(self) -> Any:
        direct: Json = {"proxy_info": None} if self._session.endpoint else {}
        return google_auth_httplib2.AuthorizedHttp(
            self._session.credentials, httplib2.Http(timeout=call_timeout(), **direct)
        )

    def _collection(self, path: str) -> Any:
        with self._lock:
            if not self._document:
                self._document = json.loads(get_static_doc(*self._name.split(".")))
                # The client uses schemas only to write docstrings, which takes longer than all else that it does.
                self._document["schemas"] = {name: {"type": "object"} for name in self._document["schemas"]}
                if self._session.endpoint:
                    self._document["rootUrl"] = self._document["mtlsRootUrl"] = self._session.endpoint + "/"
                self._collections[""] = build_from_document(self._document, http=self._connect())
            if path not in self._collections:
                self._collections[path] = reduce(
                    lambda parent, key: getattr(parent, key)(), path.split("."), self._collections[""]
                )
            return self._collections[path]
