"""Reads the image archives that packaging/oci-archive writes."""

import hashlib
import json
import subprocess
import tarfile
from pathlib import Path

from lab.util import Json


def unpack(archive: Path, folder: Path) -> dict[str, Path]:
    """Check every digest, and return each architecture's layer, unpacked below `folder`."""
    with tarfile.open(archive) as files:

        def read(name: str) -> bytes:
            file = files.extractfile(name)
            assert file
            return file.read()

        def blob(descriptor: Json) -> bytes:
            content = read("blobs/" + descriptor["digest"].replace(":", "/"))
            assert f"sha256:{hashlib.sha256(content).hexdigest()}" == descriptor["digest"]
            assert len(content) == descriptor["size"]
            return content

        (image,) = json.loads(read("index.json"))["manifests"]
        is_index = image["mediaType"] == "application/vnd.oci.image.index.v1+json"
        roots = {}
        for entry in json.loads(blob(image))["manifests"] if is_index else [image]:
            manifest = json.loads(blob(entry))
            config, (layer,) = json.loads(blob(manifest["config"])), manifest["layers"]
            name = config["architecture"]
            assert config["rootfs"]["diff_ids"] == [layer["digest"]]
            assert not is_index or entry["platform"] == {"os": "linux", "architecture": name}
            roots[name] = folder / name
            roots[name].mkdir(parents=True)
            subprocess.run(["tar", "-x", "-C", roots[name]], input=blob(layer), check=True)
    return roots
