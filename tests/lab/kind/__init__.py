"""Real kind clusters, on this machine's kernel or in the VM lab. See docs/kind.md."""
