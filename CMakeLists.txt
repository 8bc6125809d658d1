cmake_minimum_required(VERSION 3.18)
project(feedline LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/kernels/*/*.cpp)
# NOMINSIZE keeps -O3; nanobind would optimise for size. LTO inlines across the kernels' files.
nanobind_add_module(_kernels NOMINSIZE LTO NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_kernels PRIVATE src/kernels)
target_include_directories(_kernels SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(_kernels PRIVATE -Wall -Wextra $<$<PLATFORM_ID:Linux>:-fno-plt>)

install(TARGETS _kernels LIBRARY DESTINATION feedline)
