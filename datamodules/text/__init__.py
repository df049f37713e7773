"""Language-model pre-training data."""

__all__: list[str] = []
