cmake_minimum_required(VERSION 3.16)
project(georeformer_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB messages RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages} DEPENDENCIES geometry_msgs std_msgs)

# CMake refuses to export NumPy's include directory if the virtual environment is inside this
# checkout. Packages that depend on these messages locate NumPy themselves.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

# ament_python_install_package would conflict with the generated Python package of the same name,
# whose __init__.py must not be overwritten.
ament_get_python_install_dir(python_dir)
install(DIRECTORY georeformer_ros DESTINATION ${python_dir}
  PATTERN __init__.py EXCLUDE PATTERN __pycache__ EXCLUDE PATTERN scripts EXCLUDE)
install(DIRECTORY georeformer_core DESTINATION ${python_dir} PATTERN __pycache__ EXCLUDE)
# Resources that the Python code reads or cites at run time: see get_resource_directory in
# georeformer_core/utils/files.py.
install(DIRECTORY config docs msg training DESTINATION ${python_dir}/georeformer_core/_shipped)

install(PROGRAMS georeformer_ros/scripts/perception_node georeformer_ros/scripts/player
  georeformer_ros/scripts/example_planner DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
