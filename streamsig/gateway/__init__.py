"""Decides what to do with a client's request. It opens no connection."""
