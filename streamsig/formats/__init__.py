"""JSON, server-sent events and data URLs. Nothing here knows about models."""
