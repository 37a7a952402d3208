"""Storage backends. Each knows the protocol in `tealtiger.storage` and nothing of governance."""
