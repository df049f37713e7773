"""Try a chat template where it cannot fill the memory. transformers' own sandbox stops at no size."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Namespace

from datamodules import limits


class _TooLarge(BaseException):
    """It passes the handlers of ordinary errors."""


def writes_too_much(template: str, variables: Mapping[str, Any]) -> bool:
    """Whether the template passes the limit for a conversation. Any other fault is left for transformers to find."""
    try:
        with suppress(Exception):
            sandbox, written = _Sandbox(), 0
            for piece in sandbox.from_string(template).generate(variables):
                _within(written := written + len(piece))
    except _TooLarge:
        return True
    return False


def _within(size: float) -> None:
    if size > limits.CONVERSATION.most:
        raise _TooLarge


class _Namespace(Namespace):
    def __setitem__(self, name: str, value: Any) -> None:
        _within(len(value) if isinstance(value, str | list) else 0)
        super().__setitem__(name, value)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("*")

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        self.globals |= {"range": self._range, "namespace": _Namespace}
        self.filters["tojson"] = lambda value, *_, **__: str(value)
        self._steps = 0

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        for repeated, times in (left, right), (right, left):
            if isinstance(repeated, str | list | tuple) and isinstance(times, Real):
                _within(len(repeated) * float(times))
        return left * right

    def _range(self, *bounds: int) -> range:
        self._steps += len(steps := safe_range(*bounds))
        _within(self._steps)
        return steps
