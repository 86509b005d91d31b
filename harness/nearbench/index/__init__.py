"""The Index protocol, and all that stands between a caller and an adapter."""
