"""Seeing a screen, and using its mouse and keyboard."""

from pantheon.toolsets.desktop.toolset import DesktopToolSet

__all__ = ["DesktopToolSet"]
