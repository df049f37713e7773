"""Named arrays, tables and collocation points."""

__all__: list[str] = []
