"""Drafts: many steps that are previewed together and committed once."""
