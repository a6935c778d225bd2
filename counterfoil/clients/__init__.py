"""Adding Counterfoil to an MCP client's own configuration, and taking it out again."""
