"""A small REST client for the API server. Objects are plain dictionaries."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from lab.util import PATIENCE, Json, LabError

RESOURCE_VERSIONS = {
    "1.30": "v1alpha2",
    "1.31": "v1alpha3",
    "1.32": "v1beta1",
    "1.33": "v1beta2",
} | dict.fromkeys(("1.34", "1.35", "1.36", "1.37"), "v1")
GROUPS = {
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "DaemonSet": "apps/v1",
    "IPAddress": "networking.k8s.io/v1",
    "PodGroup": "scheduling.k8s.io/v1beta1",  # 1.37, with the gate GenericWorkload
    "SubjectAccessReview": "authorization.k8s.io/v1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
}


class ApiError(LabError):
    """The API server refused a request; `code` is the HTTP status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


@contextlib.contextmanager
def ignoring(code: int) -> Iterator[None]:
    """Let a request fail with one HTTP status."""
    try:
        yield
    except ApiError as error:
        if error.code != code:
            raise


class Kube:
    """Addresses objects by kind and name. Namespaced kinds default to `namespace`."""

    def __init__(self, server: str, ca: Path, token: str, release: str) -> None:
        self.server = server
        self.release = release
        self.namespace = "default"
        self.like_kubectl = False  # sorted keys and no spaces: the server keeps parameters as sent
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(ca)
        self._session.headers["Authorization"] = f"Bearer {token}"
        self._resources: dict[tuple[str, str], Json] = {}

    def forgive_outages(self) -> None:
        """Repeat what a starved API server fails, unless that could make an object twice."""
        retry = Retry(10, backoff_factor=1, status_forcelist=(429, 500, 503, 504))
        self._session.mount("https://", HTTPAdapter(max_retries=retry))

    @property
    def resource_api(self) -> str:
        """The newest apiVersion of slices and claims on this release."""
        return f"resource.k8s.io/{RESOURCE_VERSIONS[self.release]}"

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
        **query: Any,
    ) -> Any:
        """Send one request; return the reply's JSON, or its text if it is not JSON."""
        separators = (",", ":") if self.like_kubectl else None
        text = json.dumps(body, separators=separators, sort_keys=self.like_kubectl)
        reply = self._session.request(
            method,
            self.server + path,
            data=None if body is None else text,
            params=query,
            headers={"Content-Type": content_type},
            timeout=PATIENCE,
        )
        is_json = reply.headers.get("Content-Type", "").startswith("application/json")
        content = reply.json() if is_json else reply.text
        if not reply.ok:
            message = content.get("message") if is_json else content
            raise ApiError(reply.status_code, f"{method} {path}: {message}")
        return content

    def api_version(self, kind: str) -> str:
        is_dra = kind.startswith(("ResourceC", "ResourceS", "Device"))
        return self.resource_api if is_dra else GROUPS.get(kind, "v1")

    def path(
        self, kind: str, name: str = "", namespace: str | None = None, api_version: str = ""
    ) -> str:
        """Return an object's or a collection's path. A namespace of "" means all of them."""
        api_version = api_version or self.api_version(kind)
        base = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (base, kind) not in self._resources:
            for each in self.request("GET", base)["resources"]:
                if "/" not in each["name"]:
                    self._resources[base, each["kind"]] = each
        resource = self._resources.get((base, kind))
        if not resource:
            raise LabError(f"Kubernetes {self.release} has no {kind} in {api_version}")
        namespace = self.namespace if namespace is None else namespace
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{base}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def _locate(self, obj: Json, name: str) -> tuple[str, Json]:
        obj = {"apiVersion": self.api_version(obj["kind"]), **obj}
        namespace = obj.get("metadata", {}).get("namespace")
        return self.path(obj["kind"], name, namespace, obj["apiVersion"]), obj

    def create(self, obj: Json) -> Json:
        """Create an object, which may leave out its apiVersion."""
        return self.request("POST", *self._locate(obj, ""), fieldValidation="Strict")

    def apply(self, obj: Json) -> Json:
        """Create or update an object, by server-side apply."""
        path, obj = self._locate(obj, obj["metadata"]["name"])
        content_type = "application/apply-patch+yaml"
        return self.request("PATCH", path, obj, content_type, fieldManager="lab", force="true")

    def replace(self, obj: Json) -> Json:
        return self.request("PUT", *self._locate(obj, obj["metadata"]["name"]))

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """Like `get`, but return None for an object that does not exist."""
        with ignoring(404):
            return self.get(kind, name, namespace)
        return None

    def items(self, kind: str, namespace: str | None = None, **query: Any) -> list[Json]:
        """List objects; `query` takes fieldSelector and labelSelector."""
        listed = self.request("GET", self.path(kind, "", namespace), **query)
        return [{"kind": kind, **item} for item in listed["items"] or []]

    def patch(self, kind: str, name: str, change: Json, namespace: str | None = None) -> Json:
        """Merge `change` into an object. A name such as "a/status" selects a subresource."""
        path = self.path(kind, name, namespace)
        return self.request("PATCH", path, change, "application/merge-patch+json")

    def delete(self, kind: str, name: str = "", namespace: str | None = None, **query: Any) -> None:
        """Delete an object if it exists, or without a name all of the kind. Does not wait."""
        with ignoring(404):
            self.request("DELETE", self.path(kind, name, namespace), **query)
