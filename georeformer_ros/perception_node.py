"""`python -m georeformer_ros.perception_node`: runs the node in `georeformer_ros.node`."""

from georeformer_ros.entry import run_main

if __name__ == "__main__":
    run_main("georeformer_ros.node")
