"""A minimal nuScenes download: one two-way road, and two scenes that drive east on it."""

import json

import numpy as np

from georeformer_core.utils.images import encode_image

LOCATION, VERSION = "singapore-test", "v1.0-mini"
SCENES, FRAME_COUNT, CAMERAS = ("scene-0001", "scene-0002"), 3, ("CAM_BACK", "CAM_FRONT")
_ROTATIONS = {"CAM_FRONT": [0.5, -0.5, 0.5, -0.5], "CAM_BACK": [0.5, -0.5, -0.5, 0.5]}  # w first


def make_map_content():
    """Eastbound on y = 2: lane a, a connector from x = 40 to 50, and lane b. Westbound: lane c."""
    names = "node line polygon lane lane_connector road_segment road_divider ped_crossing"
    content = {name: [] for name in names.split()} | {"arcline_path_3": {}, "connectivity": {}}

    def add_polygon(token, corners):
        nodes = [f"{token}{index}" for index in range(len(corners))]
        content["node"] += [
            {"token": node, "x": x, "y": y} for node, (x, y) in zip(nodes, corners, strict=True)
        ]
        content["polygon"].append({"token": token, "exterior_node_tokens": nodes})
        return nodes

    def add_path(token, start_x, end_x, y, incoming, outgoing):
        path = {"start_pose": [start_x, y, 0 if end_x > start_x else np.pi], "shape": "LSL"}
        path |= {"radius": 10, "segment_length": [0, abs(end_x - start_x), 0]}
        content["arcline_path_3"][token] = [path]
        content["connectivity"][token] = {"incoming": incoming, "outgoing": outgoing}

    for token, start_x, end_x, y in ("a", 0, 40, 2), ("b", 50, 90, 2), ("c", 90, 0, -2):
        nodes = add_polygon(token, [(start_x, 0), (start_x, 2 * y), (end_x, 2 * y), (end_x, 0)])
        content["line"].append({"token": f"{token}-from", "node_tokens": nodes[:2]})
        content["line"].append({"token": f"{token}-to", "node_tokens": nodes[2:]})
        content["lane"].append(
            {
                "token": token,
                "polygon_token": token,
                "from_edge_line_token": f"{token}-from",
                "to_edge_line_token": f"{token}-to",
                "left_lane_divider_segments": [],
                "right_lane_divider_segments": [{"segment_type": "DOUBLE_DASHED_WHITE"}],
            }
        )
        add_path(token, start_x, end_x, y, ["link"] * (token == "b"), ["link"] * (token == "a"))
    content["lane_connector"].append({"token": "link", "polygon_token": "unused"})
    add_path("link", 40, 50, 2, ["a"], ["b"])
    add_polygon("crosswalk", [(43, -4), (46, -4), (46, 4), (43, 4)])
    content["ped_crossing"].append({"token": "crossing", "polygon_token": "crosswalk"})
    return content


def write_nuscenes(dataroot, y=2.0):
    """Write the map, the tables and the images. The vehicle drives along `y`."""
    intrinsics = [[50, 0, 32], [0, 50, 18], [0, 0, 1]]
    tables = {
        "log": [{"token": "log", "location": LOCATION}],
        "scene": [{"token": name, "name": name, "log_token": "log"} for name in SCENES],
        "sensor": [{"token": name, "channel": name, "modality": "camera"} for name in CAMERAS],
        "calibrated_sensor": [
            {"token": name, "sensor_token": name, "camera_intrinsic": intrinsics}
            | {"rotation": _ROTATIONS[name], "translation": [1, 0, 1.5]}
            for name in CAMERAS
        ],
    } | {"sample": [], "sample_data": [], "ego_pose": []}
    (dataroot / "samples").mkdir(parents=True)
    for index, scene in enumerate(np.repeat(SCENES, FRAME_COUNT).tolist()):
        token = f"sample{index}"
        tables["sample"].append({"token": token, "scene_token": scene})
        pose = {"token": token, "rotation": [1, 0, 0, 0], "translation": [10 + 5 * index, y, 0]}
        tables["ego_pose"].append(pose)
        for camera in CAMERAS:
            filename = f"samples/{scene}-{index}-{camera}.jpg"
            (dataroot / filename).write_bytes(
                encode_image(np.full((36, 64, 3), 9 * index, np.uint8))
            )
            record = {"token": filename, "sample_token": token, "ego_pose_token": token}
            record |= {"calibrated_sensor_token": camera, "timestamp": 10**15 + 500_000 * index}
            tables["sample_data"].append(record | {"filename": filename, "is_key_frame": True})
            tables["sample_data"].append(record | {"filename": "sweep.jpg", "is_key_frame": False})
    files = {f"{VERSION}/{name}.json": records for name, records in tables.items()}
    for name, content in (files | {f"maps/expansion/{LOCATION}.json": make_map_content()}).items():
        (dataroot / name).parent.mkdir(parents=True, exist_ok=True)
        (dataroot / name).write_text(json.dumps(content))
    return dataroot
