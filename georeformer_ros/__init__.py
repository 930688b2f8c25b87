"""The ROS 2 perception node, a bag player and an example planner."""

from pkgutil import extend_path

# In a source checkout, this directory would otherwise shadow the generated `georeformer_ros.msg`.
__path__ = extend_path(__path__, __name__)
