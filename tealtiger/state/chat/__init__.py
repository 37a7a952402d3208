"""TealState in a chat: a Turn before each model request, and a part in the guard's other decisions."""
