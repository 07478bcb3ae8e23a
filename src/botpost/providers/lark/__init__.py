"""Lark and Feishu. `Lark` needs the `lark` extra; `decode` needs none."""

from typing import TYPE_CHECKING

from botpost.providers.extras import lazy

if TYPE_CHECKING:
    from botpost.providers.lark.adapter import Lark

__all__ = ["Lark"]
__getattr__ = lazy(__name__, "lark", Lark="adapter")
