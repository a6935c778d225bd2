"""Counterfoil's costs, as ratios to the usual tools within one run. See docs/performance.md."""
