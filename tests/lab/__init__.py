"""A real Kubernetes node with made-up NICs, in private namespaces. See docs/testing.md."""
