"""A real `klamm registry` process, and calls of any registry's REST API."""

import base64
import http.client
import json
from typing import Any, NamedTuple
from urllib.parse import quote

from tests.harness.security import KLAMM
from tests.harness.servers.server import Server, as_properties, write_properties

CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


class Answer(NamedTuple):
    status: int
    data: bytes
    headers: http.client.HTTPMessage

    @property
    def body(self) -> Any:
        return json.loads(self.data)


def record(name="Order", /, **fields):
    """An Avro record. A field is given by its type, or by a dict of its attributes."""
    listed = [{"name": n, **(f if isinstance(f, dict) else {"type": f})} for n, f in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed}, separators=(",", ":"))


def subject_path(subject):
    return f"/subjects/{quote(subject, safe='')}"


class Rest:
    """`login` is a user and a password. With `tls`, an SSLContext, it speaks HTTPS."""

    def __init__(self, address, login=None, tls=None):
        self.address = address.rpartition("/")[2]
        self._tls = tls
        self._headers = {"Content-Type": CONTENT_TYPE}
        if login:
            encoded = base64.b64encode(":".join(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {encoded}"

    def call(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        if self._tls:
            connection = http.client.HTTPSConnection(self.address, timeout=100, context=self._tls)
        else:
            connection = http.client.HTTPConnection(self.address, timeout=100)
        try:
            connection.request(method, path, data, self._headers | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.read(), response.headers)
        finally:
            connection.close()

    def ok(self, method, path, body=None):
        answer = self.call(method, path, body)
        assert answer.status == 200, answer.data
        return answer.body

    def get(self, path):
        return self.ok("GET", path)

    def error(self, method, path, body=None):
        """The code and the message of a refusal."""
        answer = self.call(method, path, body)
        assert answer.status != 200, answer.data
        assert str(answer.body["error_code"]).startswith(str(answer.status))
        return answer.body["error_code"], answer.body["message"]

    def code(self, method, path, body=None):
        return self.error(method, path, body)[0]

    def register(self, subject, schema, **fields):
        return self.ok("POST", f"{subject_path(subject)}/versions", {"schema": schema, **fields})

    def refusal(self, subject, schema, **fields):
        return self.error("POST", f"{subject_path(subject)}/versions", {"schema": schema, **fields})


class Registry(Server):
    def __init__(self, directory, bootstrap_servers, properties=None):
        super().__init__(directory)
        self.url = f"http://{self.address}"
        self.rest = Rest(self.address)
        own = {"kafkastore.bootstrap.servers": bootstrap_servers, "listeners": self.url}
        self.properties = as_properties(own, properties)

    def command(self):
        file = write_properties(self.directory / "registry.properties", self.properties)
        return [*KLAMM, "registry", file]

    def accepts_clients(self):
        return self.has_logged(" is ready on ")
