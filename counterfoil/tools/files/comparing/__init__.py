"""The net change of a series of scripts: following each file, and writing its patch."""
