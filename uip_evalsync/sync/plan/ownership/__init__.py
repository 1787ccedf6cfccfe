"""Attributes each live value to evalsync or to an edit on the service."""
