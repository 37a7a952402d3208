"""Finds and removes personal data and secrets in text and in structured values."""

from tealtiger.detect.scanner import PII_CATEGORIES, SECRET_CATEGORIES, Finding, Scanner, scan, scrub

__all__ = ["PII_CATEGORIES", "SECRET_CATEGORIES", "Finding", "Scanner", "scan", "scrub"]
