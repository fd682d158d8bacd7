"""The one cluster that tests share, and its tidying between them."""

from lab.control_plane import STAND_IN, ControlPlane, not_default
from lab.kube import ApiError, ignoring
from lab.node import Node
from lab.pods import use_new_namespace
from lab.util import DRIVER, NODE, Json, wait_for

Gates = tuple[str, ...]


def _left(plane: ControlPlane, kind: str) -> list[Json]:
    return plane.kube.items(kind, "", labelSelector=f"!{STAND_IN}")


def _remove(plane: ControlPlane, item: Json) -> None:
    kube, kind, metadata = plane.kube, item["kind"], item["metadata"]
    name, namespace = metadata["name"], metadata["namespace"]
    try:
        if metadata.get("finalizers"):
            with ignoring(404):
                kube.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
    except ApiError as error:
        # A patch encodes a claim's config anew, which then counts as a change to its spec.
        if error.code != 422 or not plane.controllers.running:
            raise
        kube.delete(kind, name, namespace)
        wait_for(lambda: not kube.find(kind, name, namespace), f"the controller to let {name} go")
    kube.delete(kind, name, namespace, gracePeriodSeconds=0)


class Cluster:
    """Keeps a cluster running for as long as tests ask for the same one and leave it sound."""

    def __init__(self) -> None:
        self.control_plane: ControlPlane | None = None
        self.node: Node | None = None
        self._labels: Json = {}

    def begin(self, release: str, gates: Gates, with_node: bool) -> ControlPlane:
        """Get a cluster ready for one test."""
        plane, gates = self.control_plane, not_default(release, gates)
        if not plane or (plane.release, plane.gates) != (release, gates):
            self.stop()
            plane = self.control_plane = ControlPlane(release, gates)
        try:
            if not plane.apiserver.running:
                plane.start()
            if with_node and not self.node:
                plane.kube.delete("Node", NODE)  # the kubelet registers its own
                self.node = Node(plane)
                self.node.start()
        except BaseException:
            self.stop()
            raise
        self._labels = plane.add_node()["metadata"]["labels"]
        use_new_namespace(plane)
        plane.audit_log.write_text("")
        return plane

    def end(self) -> None:
        """Remove what a test left, or stop the cluster if that cannot be done."""
        plane, node = self.control_plane, self.node
        assert plane
        services = [plane.etcd, plane.apiserver, *([node.kubelet, node.containerd] if node else [])]
        if not all(each.running for each in services) or (node and _left(plane, "Pod")):
            self.stop()
            return
        try:
            self._tidy(plane)
        except BaseException:
            self.stop()
            raise

    def _tidy(self, plane: ControlPlane) -> None:
        kube = plane.kube
        if node := self.node:  # until then it would write or wipe slices in the next test
            wait_for(lambda: not node.plugins(), "the kubelet to unregister its plugins")
        else:  # they would edit the claims that the next test allocates by itself
            plane.controllers.kill()
            plane.scheduler.kill()
        for kind in ("Pod", "ResourceClaim"):
            for item in _left(plane, kind):
                _remove(plane, item)
        kube.delete("ResourceSlice")
        kube.delete("Event", namespace="default", fieldSelector=f"reportingComponent={DRIVER}")
        if plane.release >= "1.33":
            others = "ipaddress.kubernetes.io/managed-by!=ipallocator.k8s.io"
            kube.delete("IPAddress", labelSelector=others)
        kube.delete("Node", fieldSelector=f"metadata.name!={NODE}")
        labels = dict.fromkeys(plane.add_node()["metadata"].get("labels", {})) | self._labels
        kube.patch("Node", NODE, {"metadata": {"labels": labels}})

    def stop(self) -> None:
        if self.node:
            self.node.stop()
        if self.control_plane:
            self.control_plane.stop()
        self.node = self.control_plane = None
