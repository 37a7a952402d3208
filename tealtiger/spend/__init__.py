"""Money: prices, limits, holds and warnings."""
