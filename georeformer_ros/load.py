"""`python -m georeformer_ros.load`: runs the load test in `testing.load_benchmark`."""

from georeformer_ros.entry import run_main

if __name__ == "__main__":
    run_main("georeformer_ros.testing.load_benchmark")
