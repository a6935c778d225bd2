"""HTTP APIs, whose tools are declared in the configuration or in a manifest."""

from counterfoil.tools.http.backend import ApisPlugin

plugin = ApisPlugin()

__all__ = ["plugin"]
