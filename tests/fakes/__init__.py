"""Fakes of the services and programs that evalsync calls. Servers listen on loopback only."""
