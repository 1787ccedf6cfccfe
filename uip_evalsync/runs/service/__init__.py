"""Runs stored sets on the service, where each evaluation starts a billed job."""
