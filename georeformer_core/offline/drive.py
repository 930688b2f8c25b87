"""`georeformer drive`: evaluates a model in closed loop."""

from pathlib import Path

from georeformer_core.closed_loop.episode import Driver, Episode
from georeformer_core.closed_loop.report import run_and_report_episodes
from georeformer_core.inference.predictor import Predictor
from georeformer_core.planning import PostprocessMode
from georeformer_core.planning.postprocess import PostprocessConfig
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.utils.files import atomic_directory


def drive_routes(
    scene_config: SceneConfig,
    output_directory: Path,
    *,
    model: str,
    device: str,
    mode: PostprocessMode,
    min_confidence: float | None,
    route_count: int,
    route_length_m: float,
    seed: int,
) -> None:
    """Steer a simulated vehicle with a model, and write `drive.json` and `drive.gif`.

    Args:
        scene_config: The maps, the appearance and the rig to simulate.
        output_directory: The directory for both files.
        model: The model, as for `Predictor.load`.
        device: The device, as for `Predictor.load`.
        mode: The post-processing of the graph from which the path is planned.
        min_confidence: The threshold for the lanes to drive on, or None for the model's.
        route_count: The number of routes.
        route_length_m: The length of each route.
        seed: The random seed of the towns and the routes.
    """
    predictor = Predictor.load(model, device)
    driver = Driver(predictor, PostprocessConfig(mode, predictor.card.trust(min_confidence)))
    trips = (Episode(seed, index, scene_config) for index in range(route_count))
    with atomic_directory(output_directory) as staging_directory:
        staging_directory.mkdir()
        run_and_report_episodes(trips, driver, route_length_m, staging_directory)
    print(f"Wrote {output_directory / 'drive.json'} and {output_directory / 'drive.gif'}")
