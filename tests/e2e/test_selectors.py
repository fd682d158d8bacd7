"""The real scheduler gives the verdicts to which test_cel.c holds nicdra's own evaluator."""

import json
from pathlib import Path

from lab.claims import Request
from lab.pods import Pods
from lab.util import NODE, wait_for

SAMPLES = Path(__file__).parents[1] / "unit/selectors"
DRIVER = "example.com"


def verdict_on(pod):
    if "nodeName" in pod["spec"]:
        return "true"
    message = "".join(each.get("message", "") for each in pod["status"].get("conditions", []))
    if "CEL runtime error" in message:
        return "fails"
    return "false" if "cannot allocate all claims" in message else None


def test_the_scheduler_agrees_with_the_samples(control_plane, kube, claims, request):
    lines = (SAMPLES / "cases.txt").read_text().splitlines()
    cases = dict(reversed(line.split(" ", 1)) for line in lines if not line.startswith("#"))
    device = json.loads((SAMPLES / "device.json").read_text())
    spec = {
        "driver": DRIVER,
        "nodeName": NODE,
        "pool": {"name": NODE, "generation": 1, "resourceSliceCount": 1},
        "devices": [device | {"name": f"sample-{n}"} for n in range(len(cases))],
    }
    for kind, body in {"ResourceSlice": spec, "DeviceClass": {}}.items():
        kube.create({"kind": kind, "metadata": {"name": "samples"}, "spec": body})
        request.addfinalizer(lambda kind=kind: kube.delete(kind, "samples"))
    control_plane.start_scheduling()

    texts = {}
    for text in cases:
        whole = text.replace("$A", f'device.attributes["{DRIVER}"]')
        whole = whole.replace("$C", f'device.capacity["{DRIVER}"]')
        selectors = {"selectors": [{"cel": {"expression": whole}}]}
        claim = claims.create(Request(device_class="samples", extra=selectors))
        texts[Pods(control_plane).create(claim).name] = text

    def verdicts():
        found = {texts[pod["metadata"]["name"]]: verdict_on(pod) for pod in kube.items("Pod")}
        return all(found.values()) and found

    assert wait_for(verdicts, "the scheduler's verdicts") == cases
