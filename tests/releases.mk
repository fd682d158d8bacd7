# The releases that `make test` leaves out, because each has to be compiled. See docs/testing.md.
.PHONY: test-releases

OTHER_RELEASES := 1.35 1.36
# What differs from one release to the next. Of these files, the tests that run on that release.
RELEASE_TESTS := $(patsubst %,tests/e2e/test_%.py,pods scheduling sharing slices slices_gates status health \
	chart_cluster host_daemon manifests registration wire_kubelet) \
	tests/e2e/test_moving.py::test_a_node_that_has_just_lost_its_device_plugin

test-releases: packaging-tools ## the tests that depend on the release, on 1.35 and 1.36 or on K8S
	@scripts/install-deps build lab test
	@$(foreach each,$(or $(K8S),$(OTHER_RELEASES)),NICDRA_K8S='$(each)' tests/lab/fetch all >/dev/null &&) :
	@$(SUBMAKE) all $(BUILD)/nicdra-guard
	@failed=; for release in $(or $(K8S),$(OTHER_RELEASES)); do \
		echo "Kubernetes $$release"; \
		NICDRA_K8S=$$release NICDRA_LABS=$${NICDRA_LABS:-2} tests/run --main-only $(RELEASE_TESTS) $(ARGS) || \
			{ [ $$? -lt 128 ] && failed="$$failed $$release" || exit 1; }; \
	done; [ -z "$$failed" ] || { echo "Tests failed on Kubernetes$$failed" >&2; exit 1; }
