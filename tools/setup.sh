# Sourced by tools/dev: installs the Debian and Python packages that its commands need.

build_dir=$(realpath -m "${PLANISH_BUILD_DIR:-build}")
venv=$(realpath -m "${PLANISH_VENV:-.venv}")

apt_packages=(
  ca-certificates ccache cmake g++ git ninja-build python3-dev python3-venv time xz-utils
  clang-22 clang-format-22 clang-tidy-22 lld-22
  liblld-22-dev libmlir-22-dev libpolly-22-dev llvm-22-dev llvm-22-tools mlir-22-tools
  flatbuffers-compiler libflatbuffers-dev libprotobuf-dev protobuf-compiler
  libcli11-dev libcpuinfo-dev libdlpack-dev libminizip-dev libxxhash-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
  espeak-ng libgmock-dev libgtest-dev
  chromium libstdc++-12-dev-arm64-cross nodejs qemu-user
)

# Without these, ccache passes over every file that uses a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
# With relative paths, the tests' build of a wheel in another folder compiles nothing again.
export CCACHE_BASEDIR=$PWD
export ORT_DISABLE_TELEMETRY=1

install_apt_packages() {
  local package missing=() sudo=()
  for package in "${apt_packages[@]}"; do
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

site_packages() { "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

set_up() {
  install_apt_packages
  install_python_group "$1"
  export PATH=$venv/bin:$build_dir/bin:$(site_packages)/nvidia/cu13/bin:$PATH
}
