"""Seeded workers use one store while faults are injected, and a checker compares it with what they saw."""
