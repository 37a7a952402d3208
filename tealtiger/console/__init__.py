"""The web console. It needs the `console` extra."""
