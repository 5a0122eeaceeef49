from tests.registry.isolation import settings

__all__ = ["settings"]
