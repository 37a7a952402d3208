"""Referrals to a person, and the approvals that resume them."""
