"""Seeded schedules of work and faults on the real engine, checked against the outside world."""
