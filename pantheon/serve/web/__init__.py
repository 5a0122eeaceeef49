"""The web app: a chat page for an agent, and the HTTP API behind it."""

from pantheon.serve.web.server import Site, serving

__all__ = ["Site", "serving"]
