"""Conversations, for tuning a language model to chat."""
