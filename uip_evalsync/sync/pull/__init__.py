"""Pulls live objects into manifests, and writes edits on the service into their files."""
