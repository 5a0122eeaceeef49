"""Driving a real browser."""

from pantheon.toolsets.browser.toolset import BrowserToolSet

__all__ = ["BrowserToolSet"]
