"""The review page: a local web page on the same engine calls as the commands."""
