"""A governed group chat with one process for each agent: `python -m ag2_tealtiger.demo`."""
