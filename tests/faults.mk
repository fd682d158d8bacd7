# The long runs behind docs/reliability.md. `make test` has a short form of each.
.PHONY: test-faults test-faults-vm soak test-tsan test-asan

# Builds into $(1) with the settings $(2), and runs the tests that follow on that build.
run_faults = scripts/install-deps build lab test && $(SUBMAKE) BUILD=$(1) $(2) all && BUILD=$(1) tests/run -s

test-faults: ## every kill and every error at every step of prepare, attach and unprepare
	@export NICDRA_FAULTS=all; $(call run_faults,$(BUILD)) tests/e2e/test_crash.py \
		tests/e2e/test_dhcp_crash.py tests/e2e/test_early_moves.py $(ARGS)

test-faults-vm: ## a kill and an error at every step, on real VFs with settings
	@NICDRA_FAULTS=$${NICDRA_FAULTS:-short} $(MAKE) --no-print-directory test-vm ARGS='-s tests/vm/test_crash.py $(ARGS)'

soak: ## the model test for 100,000 operations, with flat memory (NICDRA_SEED picks another run)
	@export NICDRA_OPERATIONS=100000; $(call run_faults,$(BUILD)) tests/e2e/test_model.py $(ARGS)

test-tsan: ## the model test under ThreadSanitizer
	@$(call run_faults,$(BUILD)/tsan,CFLAGS='-O1 -g' SANITIZE=-fsanitize=thread) \
		tests/e2e/test_model.py $(ARGS)

test-asan: ## the model test under AddressSanitizer and UBSan
	@$(call run_faults,$(BUILD)/asan,CFLAGS='-O1 -g' \
		SANITIZE='-fsanitize=address$(COMMA)undefined -fno-sanitize-recover=all') tests/e2e/test_model.py $(ARGS)
