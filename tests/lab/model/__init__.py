"""The parts of the random test in tests/e2e/test_model.py."""
