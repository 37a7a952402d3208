"""Finds and removes personal data and secrets in text and in structured values."""

from tealtiger.detect.catalog import PII_CATEGORIES, SECRET_CATEGORIES
from tealtiger.detect.replacing import Occurrence, Replace
from tealtiger.detect.rule import Finding
from tealtiger.detect.scanner import Scanner, scan, scrub

__all__ = [
    "PII_CATEGORIES",
    "SECRET_CATEGORIES",
    "Finding",
    "Occurrence",
    "Replace",
    "Scanner",
    "scan",
    "scrub",
]
