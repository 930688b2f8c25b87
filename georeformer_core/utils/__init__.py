"""Files, images, YAML, parallelism, random streams, timing and process resources."""
