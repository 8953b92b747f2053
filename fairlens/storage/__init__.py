"""Files on disk: atomic writes, format versions, the cache and what ships with FairLens."""
