"""The embedded model: a chat model that runs in this process."""
