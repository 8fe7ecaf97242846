"""A `cached_property` with no lock, as Python has from 3.12 on.

In 3.11 each such property has one lock for all instances. Two properties that use each other, as those of a
nested call's path do, then deadlock two threads for good.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = nullcontext()
