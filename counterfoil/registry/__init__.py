"""What a backend is: its tools, their effect profiles and the unit of work."""
