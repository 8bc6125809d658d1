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
# Fusing a multiply and an add, as compilers do on ARM, would make pixels depend on the machine.
# No kernel traps on floats, and saying so lets loops with comparisons vectorize.
target_compile_options(_kernels PRIVATE -ffp-contract=off -fno-trapping-math)

# Versions of libjpeg-turbo before 2.1 have faults in the cropped decode; plain libjpeg lacks it.
set(FEEDLINE_JPEG AUTO CACHE STRING "Whether to link libjpeg-turbo: AUTO, ON or OFF")
if(NOT FEEDLINE_JPEG STREQUAL "OFF")
  find_package(JPEG)
  if(JPEG_FOUND)
    include(CheckCXXSourceCompiles)
    set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
    check_cxx_source_compiles("
      #include <cstdio>
      #include <jpeglib.h>
      static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000);
      int main() { jpeg_crop_scanline(nullptr, nullptr, nullptr); }" HAS_LIBJPEG_TURBO)
  endif()
  if(HAS_LIBJPEG_TURBO)
    target_link_libraries(_kernels PRIVATE JPEG::JPEG)
    target_compile_definitions(_kernels PRIVATE FEEDLINE_LIBJPEG_TURBO)
    # A library outside the system's folders, as conda's and Homebrew's are, must be found later too.
    set_target_properties(_kernels PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  elseif(FEEDLINE_JPEG STREQUAL "AUTO")
    message(WARNING "libjpeg-turbo 2.1 or later was not found, so Pillow will decode JPEG, slowly")
  else()
    message(FATAL_ERROR "libjpeg-turbo 2.1 or later was not found")
  endif()
endif()

install(TARGETS _kernels LIBRARY DESTINATION feedline)
