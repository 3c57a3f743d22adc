"""The HTTP service. See docs/serving.md."""
