"""What `require_trust` asks about: the least trusted content that has reached an agent, by any route."""
