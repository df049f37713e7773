"""DataModules for data that a user brings."""
