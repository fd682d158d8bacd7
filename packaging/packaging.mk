# The image, the source archive, the man page and completions, and the tests under kind.
IMAGE ?= localhost/nicdra:$(VERSION)
ARCHES ?= $(NATIVE_ARCH)
IMAGE_PROGRAMS := nicdra nicdra-hook nicdra-guard
FOREIGN_ARCHES := $(filter-out $(NATIVE_ARCH),$(sort $(ARCHES)))

.PHONY: image dist manifests install-manual install-kubectl-plugin uninstall-manual guard packaging-tools test-arm64 test-kind test-kind-vm

$(BUILD)/nicdra-guard: $(call objects,packaging/guard.c) $(BUILD)/libplugin.a $(BUILD)/libshared.a
	$(CC) -pie $(SANITIZE) $(ALL_LDFLAGS) $^ $(DAEMON_LIBS) -o $@

# Always made anew, because the name and the machine's libraries go into it too. It is renamed into place,
# because one test may be reading it while another makes it.
$(BUILD)/nicdra-image.tar: $(if $(filter $(NATIVE_ARCH),$(ARCHES)),$(addprefix $(BUILD)/,$(IMAGE_PROGRAMS))) \
		$(addprefix cross-programs/,$(FOREIGN_ARCHES)) FORCE
	@echo IMAGE $@ for $(sort $(ARCHES))
	@folder=$$(mktemp -d $@.XXXXXX) && trap 'rm -rf $$folder' EXIT && \
		packaging/build-image '$(IMAGE)' $(BUILD) '$(sort $(ARCHES))' $(IMAGE_PROGRAMS) >$$folder/new && \
		mv -f $$folder/new $@

image: $(addprefix cross-tools/,$(FOREIGN_ARCHES)) ## build/nicdra-image.tar, named IMAGE (ARCHES="amd64 arm64" for both)
	$(if $(strip $(ARCHES)),,$(error ARCHES is empty: name amd64, arm64 or both))
	@scripts/install-deps build
	@$(SUBMAKE) $(BUILD)/nicdra-image.tar

# In a checkout, what git tracks. In an unpacked archive, all but what was built.
DIST_FILES = if [ -e .git ]; then git ls-files -z; else \
	find . \( -path './$(BUILD)' -o -path ./build -o -name __pycache__ -o -name '.*_cache' \
	-o -path ./compile_commands.json -o -path ./.cache \) -prune -o ! -type d -printf '%P\0' | LC_ALL=C sort -z; fi

dist: ## build/nicdra-VERSION.tar.gz, the source
	@mkdir -p $(BUILD)
	@($(DIST_FILES)) >$(BUILD)/dist-files
	tar --create --gzip --file $(BUILD)/nicdra-$(VERSION).tar.gz --owner=0 --group=0 --numeric-owner \
		--transform 's|^|nicdra-$(VERSION)/|S' --null --files-from $(BUILD)/dist-files

manifests: ## make manifests/install/ from the chart
	@mkdir -p $(BUILD)
	packaging/plain-yaml >$(BUILD)/nicdra.yaml
	mv $(BUILD)/nicdra.yaml manifests/install/

$(BUILD)/manual/%: packaging/%.in packaging/from-help.awk $(BUILD)/nicdra
	@mkdir -p $(@D)
	$(BUILD)/nicdra --help >$@.help
	awk -v version=$(VERSION) -f packaging/from-help.awk $@.help $< >$@

MAN_PAGE = $(DEST)share/man/man1/nicdra.1
BASH_COMPLETION = $(DEST)share/bash-completion/completions/nicdra
ZSH_COMPLETION = $(DEST)share/zsh/site-functions/_nicdra
# kubectl runs a program of this name for `kubectl nicdra`.
KUBECTL_PLUGIN = $(DEST)bin/kubectl-nicdra

install: install-manual install-kubectl-plugin
install-kubectl-plugin:
	mkdir -p $(DEST)bin
	ln -sfn nicdra $(KUBECTL_PLUGIN)

install-manual: $(addprefix $(BUILD)/manual/nicdra.,1 bash zsh)
	install -D -m 644 $(BUILD)/manual/nicdra.1 $(MAN_PAGE)
	install -D -m 644 $(BUILD)/manual/nicdra.bash $(BASH_COMPLETION)
	install -D -m 644 $(BUILD)/manual/nicdra.zsh $(ZSH_COMPLETION)

uninstall: uninstall-manual
uninstall-manual:
	rm -f $(MAN_PAGE) $(BASH_COMPLETION) $(ZSH_COMPLETION) $(KUBECTL_PLUGIN)

# A lab has no network, so what its tests of the packages use is fetched before.
test: packaging-tools guard
packaging-tools:
	@scripts/install-deps package:groff-base package:zsh
	@packaging/helm version >/dev/null || { [ "$$CI" != true ] && [ -z "$$HELM" ] && \
		echo "Going on without Helm: the chart's tests will be skipped" >&2; }

# Built before the tests, or two labs would both build it.
guard:
	@scripts/install-deps build
	@$(SUBMAKE) $(BUILD)/nicdra-guard

test-arm64: cross-tools/arm64 ## the arm64 programs under emulation, and the image for both (ARGS go to pytest)
	@scripts/install-deps test package:qemu-user
	@$(SUBMAKE) all $(BUILD)/nicdra-guard cross-programs/arm64 CROSS_UNIT='$(UNIT)'
	@tests/lab/enter 1.33,1.34 /usr/bin/python3 -m pytest tests/arm64 $(ARGS)

test-kind: image ## the chart on a kind cluster of two nodes (ARGS go to pytest)
	@tests/run-kind $(ARGS)

test-kind-vm: image ## the chart on a kind node in the VM, with netdevsim
	@tests/run-kind --vm $(ARGS)
