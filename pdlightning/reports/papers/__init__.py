"""The papers' own tables and published figures."""
