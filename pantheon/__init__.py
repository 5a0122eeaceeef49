"""Pantheon: a class is an agent's toolset."""
