"""Files on disk and on the hub: safe writes, formats, the cache, tables and bundled data."""
