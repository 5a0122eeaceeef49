from tests.registry.isolation import fresh_registry, settings, workdir

__all__ = ["fresh_registry", "settings", "workdir"]
