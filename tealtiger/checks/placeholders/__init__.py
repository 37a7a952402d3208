"""`action: tokenize`: a conversation's hidden values, and the way from each to its placeholder and back."""
