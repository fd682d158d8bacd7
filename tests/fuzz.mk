# Fuzzing: see docs/fuzzing.md.
SECONDS ?= 600
FUZZ_OBJECTS := $(call objects,$(filter-out %/main.c,$(wildcard tests/fuzz/*.c)))
FUZZ_LINK := $(addprefix -Xlinker --wrap=,socket bind send recv recvfrom) $(BUILD)/libplugin.a $(BUILD)/libshared.a

.PHONY: fuzz fuzzer
fuzz: ## fuzz every parser (SECONDS=600, TARGETS="record watch")
	@scripts/install-deps build package:clang package:libclang-rt-dev package:libcmocka-dev
	@$(SUBMAKE) fuzzer
	@tests/fuzz/run $(BUILD)/fuzz $(SECONDS) $(TARGETS)

fuzzer:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/fuzz CC=clang CFLAGS='-O1 -gline-tables-only' \
		SANITIZE='-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all' $(BUILD)/fuzz/fuzzer

$(BUILD)/fuzzer: $(FUZZ_OBJECTS) $(call objects,tests/fuzz/main.c tests/unit/unit.c tests/unit/nic_tree.c) \
		$(BUILD)/libplugin.a $(BUILD)/libshared.a
	@echo LD $@
	@$(CC) $(SANITIZE) -fsanitize=fuzzer -pthread $(filter %.o,$^) $(FUZZ_LINK) $(DAEMON_LIBS) -lcmocka -o $@

ifdef UNIT_DIR
$(UNIT_DIR)/test_fuzz_seeds: $(FUZZ_OBJECTS)
$(UNIT_DIR)/test_fuzz_seeds: DAEMON_LIBS := $(FUZZ_LINK) $(DAEMON_LIBS)
endif
