"""The latency measurements of `georeformer bench`."""
