// Runs in a pod, and prints what Kubernetes' own library makes of a request's metadata file.
// It fails unless the library finds every version in the file valid.
//
// usage: metadata-reader resourceclaims|resourceclaimtemplates CLAIM REQUEST
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/devicemetadata"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func validate(path string) (versions []string) {
	file, err := os.Open(path)
	must(err)
	defer file.Close()
	for decoder := json.NewDecoder(file); decoder.More(); {
		var invalid error
		var version schema.GroupVersionKind
		must(devicemetadata.DecodeMetadataFromStream(decoder, &metadata.DeviceMetadata{},
			devicemetadata.DecodeMetadataWithValidationResult(&invalid),
			devicemetadata.DecodeMetadataStoreGVKResult(&version)))
		must(invalid)
		versions = append(versions, version.Version)
	}
	return versions
}

func main() {
	kind, claim, request := os.Args[1], os.Args[2], os.Args[3]
	read := devicemetadata.ReadResourceClaimMetadata
	if kind == metadata.ResourceClaimTemplatesSubDir {
		read = devicemetadata.ReadResourceClaimTemplateMetadata
	}
	found, err := read(claim, request)
	must(err)
	path := filepath.Join(metadata.ContainerDir, kind, claim, request, "nic.dra"+metadata.MetadataFileSuffix)
	must(json.NewEncoder(os.Stdout).Encode(map[string]any{"versions": validate(path), "found": found}))
}
