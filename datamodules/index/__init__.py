"""Decide which samples go in each split, step and rank. It works on integer indices only, and reads no data."""
