"""Matrix. The adapter needs the `matrix` extra; `decode` needs none."""

from typing import TYPE_CHECKING

from botpost.providers.extras import lazy

if TYPE_CHECKING:
    from botpost.providers.matrix.adapter import Matrix

__all__ = ["Matrix"]
__getattr__ = lazy(__name__, "matrix", Matrix="adapter")
