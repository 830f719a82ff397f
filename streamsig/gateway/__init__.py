"""Decides what to do with a client's request.

It takes and returns plain URLs, headers and bytes, and `streamsig.http` moves them. It opens no connection. It does
read keys and routing files at start-up, write log lines, and save recordings if asked to.
"""
