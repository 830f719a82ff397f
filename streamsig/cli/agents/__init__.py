"""What each coding agent needs in order to work through a proxy. `cli/run.py` starts them."""

from streamsig.cli.agents import claude_code, codex, gemini_cli

AGENTS = {"claude": claude_code.AGENT, "codex": codex.AGENT, "gemini": gemini_cli.AGENT}
"""The agents, by the name of their command."""
