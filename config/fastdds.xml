<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's default shared-memory segment is smaller than one set of images, so most are dropped.
     The segment belongs to the PUBLISHER: start camera drivers and `ros2 bag play` with
     FASTRTPS_DEFAULT_PROFILES_FILE set to this file. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shm</transport_id>
      <type>SHM</type>
      <segment_size>268435456</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <!-- The built-in transports remain, so ROS_AUTOMATIC_DISCOVERY_RANGE still applies. -->
      <userTransports>
        <transport_id>large_shm</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
