"""A stand-in for GCE's metadata server. Each client sees its own instance."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from .attributes import Attributes
from .server import Exchange, Server

ROOT = "/computeMetadata/v1/"
GUEST_ATTRIBUTE = re.compile(r"instance/guest-attributes/([\w-]+/[\w-]+)")
PROJECT = "example-project"
PROJECT_NUMBER = 123456789012
ZONE = "us-central1-b"
FLAVOR = {"Metadata-Flavor": "Google"}


@dataclass
class Instance:
    name: str
    address: str
    attributes: Attributes
    disks: list[dict] = field(default_factory=list)
    scopes: list[str] = field(default_factory=lambda: ["https://www.googleapis.com/auth/devstorage.read_only"])
    access_token: str = "ya29.test-access-token"
    guest_attributes: dict[str, str] = field(default_factory=dict)

    def tree(self) -> dict:
        """Everything below the root, with the names that paths use."""
        boot_disk = {"device-name": "persistent-disk-0", "interface": "SCSI", "type": "PERSISTENT"}
        disks = [disk | {"index": index, "mode": "READ_WRITE"} for index, disk in enumerate([boot_disk, *self.disks])]
        network = f"projects/{PROJECT_NUMBER}/networks/default"
        email = f"{PROJECT_NUMBER}-compute@developer.gserviceaccount.com"
        instance = {
            "attributes": dict(self.attributes),
            "disks": disks,
            "hostname": f"{self.name}.{ZONE}.c.{PROJECT}.internal",
            "id": 2**63 + int(self.address.split(".")[-1]),
            "name": self.name,
            "network-interfaces": [{"ip": self.address, "network": network, "subnetmask": "255.255.255.0"}],
            "service-accounts": {"default": {"aliases": ["default"], "email": email, "scopes": self.scopes}},
            "zone": f"projects/{PROJECT_NUMBER}/zones/{ZONE}",
        }
        project = {"attributes": {}, "numeric-project-id": PROJECT_NUMBER, "project-id": PROJECT}
        return {"instance": instance, "project": project}


class MetadataServer(Server):
    def __init__(self, address, inside_lan):
        self.instances: dict[str, Instance] = {}
        self._failures: list[int] = []
        self._changed = threading.Condition()
        super().__init__(address, inside_lan)

    def set_attributes(self, address: str, attributes: Attributes) -> None:
        with self._changed:
            self.instances[address].attributes = attributes
            self._changed.notify_all()

    def fail_next(self, *statuses: int) -> None:
        """Answers the next requests with these statuses."""
        self._failures.extend(statuses)

    def answer(self, exchange: Exchange) -> None:
        url = urlsplit(exchange.path)
        instance = self.instances.get(exchange.client_address[0])
        path = url.path.removeprefix(ROOT)
        if self._failures:
            status, body = self._failures.pop(0), b""
        elif not _is_meant(exchange) or "X-Forwarded-For" in exchange.headers:
            status, body = 403, b""
        elif instance is None or not url.path.startswith(ROOT):
            status, body = 404, b""
        elif guest_attribute := GUEST_ATTRIBUTE.fullmatch(path):
            status, body = _guest_attribute(instance, guest_attribute[1], exchange)
        elif exchange.command == "PUT":
            status, body = 405, b""
        else:
            status, body = self._watch(instance, path, dict(parse_qsl(url.query)))
        exchange.reply(status, body, FLAVOR | ({"ETag": _etag(body)} if status == 200 else {}))

    def _watch(self, instance: Instance, path: str, query: dict[str, str]) -> tuple[int, bytes]:
        recursive = query.get("recursive", "").lower() == "true"

        def read() -> tuple[int, bytes]:
            return _read(instance, path, recursive)

        with self._changed:
            if query.get("wait_for_change", "").lower() != "true":
                return read()
            timeout = query.get("timeout_sec", "3600")
            if not timeout.isdigit() or (path.endswith("/") and not recursive):
                return 400, b""
            seen = query.get("last_etag") or _etag(read()[1])
            self._changed.wait_for(lambda: (now := read())[0] != 200 or _etag(now[1]) != seen, int(timeout))
            return read()


def _is_meant(exchange: Exchange) -> bool:
    """The second header is the older one, which the boot script sends."""
    return exchange.headers["Metadata-Flavor"] == "Google" or exchange.headers["X-Google-Metadata-Request"] == "True"


def _etag(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:16]


def _guest_attribute(instance: Instance, key: str, exchange: Exchange) -> tuple[int, bytes]:
    if instance.attributes.get("enable-guest-attributes", "").upper() != "TRUE":
        return 403, b""
    if exchange.command == "PUT":
        instance.guest_attributes[key] = exchange.body.decode()
    return (200, instance.guest_attributes[key].encode()) if key in instance.guest_attributes else (404, b"")


def _read(instance: Instance, path: str, recursive: bool) -> tuple[int, bytes]:
    if path == "instance/service-accounts/default/token":
        token = {"access_token": instance.access_token, "expires_in": 3599, "token_type": "Bearer"}
        return 200, json.dumps(token).encode()
    node, name = instance.tree(), ""
    for name in filter(None, path.split("/")):
        if name not in (children := _children(node)):
            return 404, b""
        node = children[name]
    if _is_directory(node):
        if path and not path.endswith("/"):
            return 301, b""
        if recursive:
            return 200, json.dumps(_camel_case(node, name)).encode()
        node = [key + "/" * _is_directory(child) for key, child in _children(node).items()]
    text = "".join(f"{line}\n" for line in node) if isinstance(node, list) else str(node)
    return 200, text.encode()


def _is_directory(node) -> bool:
    return isinstance(node, dict) or (isinstance(node, list) and any(isinstance(item, dict) for item in node))


def _children(node) -> dict:
    if not _is_directory(node):
        return {}
    return node if isinstance(node, dict) else {str(index): item for index, item in enumerate(node)}


def _camel_case(node, name: str):
    """Built-in keys change their spelling in JSON. Attributes keep theirs."""
    if isinstance(node, list):
        return [_camel_case(item, "") for item in node]
    if not isinstance(node, dict) or name == "attributes":
        return node
    return {re.sub(r"-(.)", lambda m: m[1].upper(), key): _camel_case(child, key) for key, child in node.items()}
