"""Where attempts run: in this process, or on Dask workers."""
