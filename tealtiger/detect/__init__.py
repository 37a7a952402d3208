"""Finds and removes personal data and secrets in text and in structured values."""

from tealtiger.detect.catalog import DEFAULT_PII_CATEGORIES, PII_CATEGORIES, SECRET_CATEGORIES
from tealtiger.detect.custom import Detector, register_detector
from tealtiger.detect.replacing import Occurrence, Replace
from tealtiger.detect.rule import Finding
from tealtiger.detect.scanner import Scanner, scan, scrub
from tealtiger.detect.stream import Release, Stream

__all__ = [
    "DEFAULT_PII_CATEGORIES",
    "PII_CATEGORIES",
    "SECRET_CATEGORIES",
    "Detector",
    "Finding",
    "Occurrence",
    "Release",
    "Replace",
    "Scanner",
    "Stream",
    "register_detector",
    "scan",
    "scrub",
]
