"""What tests share: synthetic traffic, strict fake upstreams, and the SDKs as clients.

The helpers that judge output do not use streamsig, so a fault in it cannot hide itself.
"""
