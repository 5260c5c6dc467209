"""Moved to `recurrent`."""

from lmssn_train.families.recurrent import Activation, Kind, shapes

__all__ = ["Activation", "Kind", "shapes"]
