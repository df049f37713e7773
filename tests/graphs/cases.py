"""This family's lines of the contract suite."""

CASES = {}
