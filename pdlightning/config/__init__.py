"""The typed experiment, and how it is read."""
