"""Personal WeChat, through iLink. `WeChat` and `pair` need the `wechat` extra; `decode` none."""

from typing import TYPE_CHECKING

from botpost.providers.extras import lazy

if TYPE_CHECKING:
    from botpost.providers.wechat.adapter import WeChat
    from botpost.providers.wechat.pairing import pair

__all__ = ["WeChat", "pair"]
__getattr__ = lazy(__name__, "wechat", WeChat="adapter", pair="pairing")
