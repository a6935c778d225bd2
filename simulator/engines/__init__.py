"""The product's processes. Nothing else in the simulator runs its code, but for `sabotage`."""
