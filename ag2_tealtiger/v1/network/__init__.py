"""Governs a network. `hub` and `scheduler` run at the hub, and `member` at each agent."""
