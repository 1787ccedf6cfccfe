"""The immutable data model: `Suite` as input, and `Plan` and `Result` as output."""
