"""Joins one protocol to another."""
