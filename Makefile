# `make help` lists the targets.
VERSION := 0.1.0
BUILD   ?= build
PREFIX  ?= /usr/local
export BUILD
# The release of the tests, the demo and the lab; tests/lab/tools.py has the defaults.
export NICDRA_K8S := $(or $(K8S),$(NICDRA_K8S))

PKG_CONFIG ?= pkg-config
CFLAGS ?= -g
# A builder's CFLAGS add to these. FORTIFY needs optimisation, and would hide faults from a sanitizer.
HARDENING = -O2 -fPIE -fstack-protector-strong -fstack-clash-protection \
	$(if $(SANITIZE)$(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
# -iquote, because libnl has a netlink/ folder too: "netlink/x.h" is ours and <netlink/x.h> is libnl's.
INCLUDES = -iquote . -iquote $(BUILD) $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I libnl-3.0))
ALL_CPPFLAGS = -std=gnu11 -D_GNU_SOURCE -DNICDRA_VERSION='"$(VERSION)"' $(INCLUDES) $(CPPFLAGS)
ALL_CFLAGS = $(WARNINGS) $(HARDENING) -ffunction-sections -pthread $(SANITIZE) $(CFLAGS)
ALL_LDFLAGS = -pthread -Wl,-z,relro,-z,now,--gc-sections,--as-needed $(LDFLAGS)

HOOK_LIBS   := -lnl-3 -ljansson -lz
# The kubelet's sockets carry no TLS, so gRPC's smaller library will do.
DAEMON_LIBS := -lgrpc_unsecure -lgpr -lprotobuf-c -lcurl -lcrypto -lyaml -lmicrohttpd $(HOOK_LIBS) -lm

# The libraries hold the code of FOLDERS. That is all of it, unless `make test-one` needs less.
FOLDERS := %
library_sources = $(filter-out $(MAINS),$(wildcard $(addsuffix /*.c,$(filter $(FOLDERS),$(1)))))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

MAINS      := plugin/cli/main.c cdi/hook/hook_main.c
SHARED_SRC := $(call library_sources,base sysfs netlink settings state nic cdi cdi/hook)
PLUGIN_SRC := $(call library_sources,$(wildcard plugin/* plugin/import/*))
PROTO_SRC  := $(patsubst %.proto,$(BUILD)/%.pb-c.c,$(wildcard proto/*.proto))
UNIT_SRC   := $(wildcard tests/unit/test_*.c)
UNIT_AIDS  := $(filter-out $(UNIT_SRC),$(wildcard tests/unit/*.c))
# Every C file of the project, in whatever folder, for the linters and for editors.
C_FILES    := $(sort $(shell find $(filter-out build% $(BUILD)/,$(wildcard */)) -name '*.[ch]'))
# The VM lab's kernel module compiles only against its guest's headers, where warnings are errors too.
user_space = $(filter-out tests/lab/vm/module/%,$(filter %.c,$(1)))

.PHONY: all example help install uninstall clean unit-programs lab-programs test test-one test-vm demo lab lint lint-c format
.PHONY: compile_commands.json FORCE
.DELETE_ON_ERROR:

all: $(BUILD)/nicdra $(BUILD)/nicdra-hook ## build both programs

help:
	@sed -n 's/^\([a-z0-9_.-]*\):.*## /make \1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 28

$(BUILD)/proto/%.pb-c.c $(BUILD)/proto/%.pb-c.h: proto/%.proto
	@mkdir -p $(@D)
	protoc-c --c_out=$(BUILD) $<

# Named here, none of these is an intermediate file, which make would delete or do without.
$(call objects,$(filter %.c,$(C_FILES)) $(PROTO_SRC)): | $(PROTO_SRC) $(PROTO_SRC:.c=.h)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo CC $<
	@$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

# A source that goes leaves no newer file behind, so an archive is also made anew when its members change.
differ = $(filter-out $(1),$(2))$(filter-out $(2),$(1))
members = $(2) $(if $(call differ,$(2),$(file <$(BUILD)/$(1).members)),FORCE)

$(BUILD)/libshared.a: $(call members,libshared.a,$(call objects,$(SHARED_SRC)))
$(BUILD)/libplugin.a: $(call members,libplugin.a,$(call objects,$(PLUGIN_SRC) $(PROTO_SRC)))
$(BUILD)/%.a:
	@rm -f $@ $@.members && $(AR) qcs $@ $(filter %.o,$^) && printf '%s ' $(filter %.o,$^) >$@.members

$(BUILD)/nicdra: $(call objects,plugin/cli/main.c) $(BUILD)/libplugin.a $(BUILD)/libshared.a
	$(CC) -pie $(SANITIZE) $(ALL_LDFLAGS) $^ $(DAEMON_LIBS) -o $@

# Static, because the container runtime runs it on the host, whatever libraries that has.
$(BUILD)/nicdra-hook: $(call objects,cdi/hook/hook_main.c) $(BUILD)/libshared.a
	$(CC) $(or $(SANITIZE),-static-pie) $(ALL_LDFLAGS) $^ $(HOOK_LIBS) -o $@

example: $(BUILD)/minimal-driver ## build the driver in examples/minimal

$(BUILD)/minimal-driver: $(call objects,examples/minimal/minimal_driver.c) $(BUILD)/libplugin.a $(BUILD)/libshared.a
	$(CC) -pie $(SANITIZE) $(ALL_LDFLAGS) $^ $(DAEMON_LIBS) -o $@

COMMA := ,
define NEWLINE


endef
json_string = "$(subst ",\",$(subst \,\\,$(1)))"
compile_command = {"directory": $(call json_string,$(CURDIR)), "file": "$(1)", \
	"command": $(call json_string,$(strip $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -c $(1)))}
compile_commands = $(foreach source,$(call user_space,$(C_FILES)),$(call compile_command,$(source)))

compile_commands.json: $(PROTO_SRC) ## tell clangd and other tools how each file is compiled
	@: $(file >$@,[$(subst } {",}$(COMMA)$(NEWLINE) {",$(compile_commands))])

# DESTDIR and PREFIX as one word of the shell, with a slash at its end. Only a ~/ at its start is expanded.
quote = '$(subst ','\'',$(1))'
DEST = $(subst $(NEWLINE),,$(subst $(NEWLINE)'~/,~/',$(NEWLINE)$(call quote,$(DESTDIR)$(PREFIX)/)))
DOC_DEST = $(DEST)share/doc/nicdra/
DOCS = LICENSE NOTICE README.md CONTRIBUTING.md $(wildcard docs/*.md examples/minimal/*)

install: all ## install under DESTDIR and PREFIX
	install -D -t $(DEST)bin $(BUILD)/nicdra $(BUILD)/nicdra-hook
	@for file in $(DOCS); do install -v -D -m 644 $$file $(DOC_DEST)$$file || exit; done

# Folders such as bin stay even if empty, since they may have been there before.
uninstall: ## remove what install put under DESTDIR and PREFIX
	rm -f $(DEST)bin/nicdra $(DEST)bin/nicdra-hook
	@for file in $(DOCS); do rm -v -f $(DOC_DEST)$$file || exit; done
	@for folder in docs examples/minimal examples ''; do folder=$(DOC_DEST)$$folder; \
		[ ! -d "$$folder" ] || [ -L "$${folder%/}" ] || rmdir --ignore-fail-on-non-empty "$$folder" || exit; done

clean: ## remove what was built
	rm -rf $(BUILD) compile_commands.json

# Unit tests: a second build of everything, under ASan and UBSan. UNIT=test_name builds one.
UNIT ?= $(basename $(notdir $(UNIT_SRC)))
# tests/run runs every program that it finds, so those whose source has gone are removed.
unit-programs:
	@rm -f $(filter-out $(UNIT_SRC:tests/%.c=$(BUILD)/%),$(wildcard $(BUILD)/unit/test_*))
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/asan UNIT_DIR=$(BUILD)/unit CFLAGS='-O1 -g' \
		SANITIZE='-fsanitize=address,undefined -fno-sanitize-recover=all' $(addprefix $(BUILD)/unit/,$(UNIT))

ifdef UNIT_DIR
$(UNIT_DIR)/%: $(BUILD)/obj/tests/unit/%.o $(call objects,$(UNIT_AIDS)) $(BUILD)/libplugin.a $(BUILD)/libshared.a
	@mkdir -p $(@D)
	@echo LD $@
	@$(CC) $(SANITIZE) $(ALL_LDFLAGS) $^ $(DAEMON_LIBS) -lcmocka -o $@
endif

# The targets below install what they need before they build.
JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
SUBMAKE = $(MAKE) --no-print-directory $(JOBS)

# First, so that a wrong K8S is refused, and a long compile announced, before anything is built.
lab-programs:
	@tests/lab/fetch all >/dev/null

test: lab-programs ## unit tests, and end-to-end tests on real clusters (K8S=1.34 compiles no Kubernetes; ARGS go to pytest)
	@scripts/install-deps build lab test
	@$(SUBMAKE) all example unit-programs
	@tests/run $(ARGS)

test-one: ## one test: T=test_base, T=test_base::CASE or T=tests/e2e/test_pods.py::NAME
	@scripts/install-deps test
	@PYTHONPATH=tests /usr/bin/python3 -B -m lab.one_test '$(T)' $(ARGS)

test-vm: ## tests on real SR-IOV and RDMA drivers in a VM (ARGS=--quick for the short part)
	@scripts/install-deps build lab test
	@$(SUBMAKE) all
	@tests/run-vm $(ARGS)

demo: ## watch pods get NICs on a throw-away cluster (K8S=1.30 to 1.37)
	@scripts/install-deps build lab
	@tests/lab/fetch >/dev/null
	@$(SUBMAKE) all
	@tests/lab/demo

lab: ## a shell in such a cluster
	@scripts/install-deps build lab
	@tests/lab/fetch >/dev/null
	@$(SUBMAKE) all
	@tests/lab/shell

FILES ?= $(C_FILES)

lint: ## every linter
	@scripts/install-deps build test lint
	@$(SUBMAKE) lint-c
	scripts/check-includes
	scripts/check-steps
	scripts/lint-scripts

lint-c: $(addprefix lint-c/,$(call user_space,$(FILES))) ## the C linters, on FILES or on everything
	@clang-format --dry-run -Werror $(FILES)

lint-c/%: | $(PROTO_SRC)
	@echo LINT $*
	@$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -Werror -g0 -S $* -o /dev/null
	@out=$$(clang-tidy --quiet $* -- $(ALL_CPPFLAGS) 2>&1) || { echo "$$out"; exit 1; }

format: ## apply clang-format
	@clang-format -i $(FILES)

include $(wildcard packaging/*.mk tests/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
