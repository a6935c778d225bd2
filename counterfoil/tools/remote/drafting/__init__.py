"""What drafting a manifest needs, whether from an API's description or from a list of tools."""
