"""Synthetic traffic, strict fake upstreams, and the SDKs as clients. None of it uses streamsig to judge streamsig."""
