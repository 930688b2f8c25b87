"""ROS message conversion, and bag reading and writing, without rclpy."""
