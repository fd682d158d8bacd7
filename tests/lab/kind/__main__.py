"""What tests/run-kind runs, first outside the lab and then inside it."""

import os
import sys

from lab import isolation, suite, tools
from lab.kind import image
from lab.kind.chart import HELM
from lab.util import run

ON_THIS_KERNEL = "tests/kind/test_two_nodes.py tests/kind/test_ai_cluster.py"


def fetch(in_vm: bool) -> None:
    run(HELM, "version", timeout=3600)
    image.engine_programs()
    image.node_archive()
    if in_vm:
        from lab.vm.image import image as guest_image

        guest_image()


def main(arguments: list[str]) -> int:
    in_vm = "--vm" in arguments
    if not isolation.inside():
        os.environ.setdefault("NICDRA_PATIENCE", "900" if in_vm else "240")
        if os.geteuid() == 0:  # building takes root, which `isolation.main` gets by starting over
            fetch(in_vm)
        isolation.main([isolation.PYTHON, "-m", "lab.kind", *arguments], [tools.PACKAGED])
    tests = "tests/kind/test_netdevsim.py" if in_vm else ON_THIS_KERNEL
    others = [each for each in arguments if each != "--vm"]
    counts = suite.run_pytest(["-o", f"testpaths={tests}", "--verbose", *others])
    print(suite.summary(counts))
    return int(counts["failed"] > 0)


isolation.exit_with(lambda: main(sys.argv[1:]))
