"""`python -m georeformer_ros.player`: runs the bag player in `georeformer_ros.playback`."""

from georeformer_ros.entry import run_main

if __name__ == "__main__":
    run_main("georeformer_ros.playback")
