"""Reading Dask tables one partition at a time."""
