"""The Classify panel."""

from guiapp.panels.classify.panel import ClassifyPanel

__all__ = ["ClassifyPanel"]
