"""Coding clients' hooks, which report what a client's own editor and shell are about to do.

A client runs `stub.py`, which passes the event's bytes to a `resident.py` process. There
`events.py` reads the client's own format, and `handler.py` acts on it.
"""
