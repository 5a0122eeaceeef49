"""Agents and toolsets, served to other programs and to people."""
