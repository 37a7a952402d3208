"""Users' callbacks: what they hear, and how it reaches them."""
