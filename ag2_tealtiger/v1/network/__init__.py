"""Governs a network. `hub` and `scheduler` run at the hub, `member` and `outbox` at each agent."""
