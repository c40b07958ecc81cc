"""`clean`: what takes the room in the cache and the store, and how to free what nothing needs."""
