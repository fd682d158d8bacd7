"""The benchmark. docs/performance.md describes it."""
