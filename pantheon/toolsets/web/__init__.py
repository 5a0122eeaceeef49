"""Searching the web and reading pages."""

from pantheon.toolsets.web.search import SearchHit
from pantheon.toolsets.web.toolset import WebToolSet

__all__ = ["SearchHit", "WebToolSet"]
