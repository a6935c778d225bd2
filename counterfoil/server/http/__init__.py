"""Serving many clients over streamable HTTP."""
