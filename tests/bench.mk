.PHONY: bench

bench: ## measure the daemon, beside BASELINE=COMMIT or the plugins in PEERS=FILE (ROWS="prepare hook" picks rows)
	@scripts/install-deps build lab test
	@tests/lab/fetch main >/dev/null
	@$(SUBMAKE) all
	@$(if $(filter settings,$(ROWS)),tests/run-vm --fetch)
	@tests/lab/enter main /usr/bin/python3 -m bench $(if $(BASELINE),--baseline '$(BASELINE)') \
		$(if $(PEERS),--peers '$(PEERS)') $(ROWS)
