"""Skills: folders of instructions and files, in the Agent Skills format."""

from pantheon.toolsets.skills.toolset import SkillsToolSet

__all__ = ["SkillsToolSet"]
