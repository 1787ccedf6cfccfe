"""Reads the live state, computes and applies plans, and pulls live edits into manifests."""
