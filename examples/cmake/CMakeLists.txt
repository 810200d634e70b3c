# An ordinary CMake project, with nothing in it for the tuner. From this folder:
#
#     tune --build 'cmake -B build && cmake --build build' --run build/histogram

cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()
project(histogram LANGUAGES CXX CUDA)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(counting SHARED histogram.cu)
target_compile_features(counting PUBLIC cxx_std_17 PRIVATE cuda_std_17)

add_executable(histogram main.cpp)
target_link_libraries(histogram PRIVATE counting)
