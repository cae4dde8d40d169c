# Sourced by tools/dev: installs the Debian and Python packages that its commands need.

build_dir=$(realpath -m "${PLANISH_BUILD_DIR:-build}")
venv=$(realpath -m "${PLANISH_VENV:-.venv}")
drivers=$venv/drivers

apt_packages=(
  ca-certificates ccache cmake g++ git ninja-build python3-dev python3-venv time xz-utils
  clang-22 clang-format-22 clang-tidy-22 lld-22
  liblld-22-dev libmlir-22-dev libpolly-22-dev llvm-22-dev llvm-22-tools mlir-22-tools
  flatbuffers-compiler libflatbuffers-dev libprotobuf-dev protobuf-compiler
  libcli11-dev libcpuinfo-dev libdlpack-dev libminizip-dev libxxhash-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
  libspirv-cross-c-shared-dev libvulkan-dev ocl-icd-libopencl1 opencl-c-headers spirv-headers spirv-tools
  libgmock-dev libgtest-dev
)
declare -A apt_packages_for=(
  [bench]='espeak-ng'
  [fuzz]='libclang-rt-22-dev'
  [test]='chromium espeak-ng libstdc++-12-dev-arm64-cross nodejs openmpi-bin qemu-user'
)

# Without these, ccache passes over every file that uses a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
# With relative paths, the tests' build of a wheel in another folder compiles nothing again.
export CCACHE_BASEDIR=$PWD
export ORT_DISABLE_TELEMETRY=1

install_apt_packages() {
  local package missing=() sudo=()
  for package in "${apt_packages[@]}" ${apt_packages_for[$1]:-}; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
}

# Installs one of pyproject.toml's dependency groups, unless that file is as it was at the last install.
install_python_group() {
  local stamp=$venv/installed-$1.toml
  cmp -s pyproject.toml "$stamp" && return
  echo "Installing the Python packages for '$1' into $venv"
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet 'pip>=25.1' # The first that reads dependency groups.
  "$venv/bin/pip" install --quiet --group "$1"
  cp pyproject.toml "$stamp"
}

# Installs conda-forge's packages into a prefix, and puts that prefix's newer C++ library first.
use_conda_packages() {
  local prefix=$drivers/$1
  if [[ ! -d $prefix/first ]]; then
    if ! command -v micromamba > /dev/null; then
      echo "Without micromamba, only this machine's own $1 devices are tested" >&2
      return 1
    fi
    echo "Installing ${*:2} into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${@:2}" > /dev/null || exit
    mkdir "$prefix/first"
    ln -s ../bin/spirv-{dis,val} ../lib/lib{gcc_s.so.1,stdc++.so.6} "$prefix/first"
  fi
  export PATH=$prefix/first:$PATH LD_LIBRARY_PATH=$prefix/first${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Software devices for the tests. Debian's are too old for cooperative matrices and for SPIR-V. A process can use
# only one of the two, since each brings another version of LLVM.

# A complaint from the validation layers stops the process.
use_lavapipe() {
  local prefix=$drivers/vulkan
  use_conda_packages vulkan 'mesa-lavapipe>=26' 'spirv-tools>=2025' 'vulkan-validation-layers>=1.4' || return 0
  sed "s|libVkLayer|$prefix/lib/&|" "$prefix"/share/vulkan/explicit_layer.d/*validation.json > "$prefix/first/layer.json"
  export VK_ADD_DRIVER_FILES=$prefix/share/vulkan/icd.d VK_ADD_LAYER_PATH=$prefix/first
  export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_KHRONOS_VALIDATION_REPORT_FLAGS=error,warn
  export VK_KHRONOS_VALIDATION_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
  export PLANISH_SOFTWARE_DEVICE=vulkan
}

use_pocl() {
  use_conda_packages opencl 'pocl-cpu>=7' || return 0
  export OCL_ICD_VENDORS=$drivers/opencl/etc/OpenCL/vendors VK_DRIVER_FILES=/dev/null
  export PLANISH_SOFTWARE_DEVICE=opencl
}

site_packages() { "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

set_up() {
  install_apt_packages "$1"
  install_python_group "$1"
  export PATH=$venv/bin:$build_dir/bin:$(site_packages)/nvidia/cu13/bin:$PATH
}
