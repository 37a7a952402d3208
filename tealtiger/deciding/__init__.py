"""How an action gets its decision, inside one commit."""
