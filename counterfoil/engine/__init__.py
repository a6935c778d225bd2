"""The one path for every change, and rollback and reconcile on top of it."""
