"""Tools that are declared, not coded, for any service that a `Transport` can reach."""
