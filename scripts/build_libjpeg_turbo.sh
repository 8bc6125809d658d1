#!/usr/bin/env bash
# Builds libjpeg-turbo into the folder $1, as a static library for the wheels to hold.
# The wheels' build images have a version that is too old for the cropped decode.
set -euo pipefail

work=$(mktemp -d)
git clone --depth 1 --branch 3.1.0 https://github.com/libjpeg-turbo/libjpeg-turbo "$work/source"
# cibuildwheel names the target in ARCHFLAGS when it builds for macOS.
arch=${ARCHFLAGS:-}
cmake -S "$work/source" -B "$work/build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$1" \
  -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_C_VISIBILITY_PRESET=hidden \
  -DCMAKE_OSX_ARCHITECTURES="${arch#-arch }" -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
cmake --build "$work/build" --parallel --target install
