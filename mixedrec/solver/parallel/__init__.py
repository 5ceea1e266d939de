"""Where the rows are: on threads here, or on a Dask cluster."""
