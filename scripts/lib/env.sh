# shellcheck shell=bash
# Sourced by the scripts: installs an environment outside the checkout, once, and puts it on PATH.
# Sets ROOT (the checkout), BUILD, CACHE and PREFIX (the environment).
#
# BEVSERVE_ENVIRONMENT says which. `full`, the default, can run the tests and the linters. `small`
# can only build the programs and run the demo. `any` becomes `full` if that is installed already,
# and `small` if not.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034 # for the scripts that source this
BUILD=${BEVSERVE_BUILD_DIR:-$ROOT/build}
CACHE=${BEVSERVE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bevserve}

MICROMAMBA_RELEASE=2.9.0-0
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
# These are installed without their dependencies, so environment.yml cannot list them. conda-forge
# has no build of OpenTelemetry for our gRPC; this one is for our protobuf and Abseil, and the parts
# that we link do not use gRPC. Of cuDNN and NVDEC, only the headers are needed.
BARE_PACKAGES=(libopentelemetry-cpp=1.27.0=h9692893_0 libopentelemetry-cpp-headers=1.27.0=ha770c72_0
  libcudnn-dev=9.20.0.48=h7bcfba5_0 ffnvcodec-headers=13.0.19.0=ha770c72_0)

die() {
  echo "error: $*" >&2
  exit 1
}

fetch_micromamba() {
  local program=$1
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA_RELEASE/micromamba-linux-64
  echo "No micromamba, mamba or conda on PATH: fetching $url" >&2
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --output "$program.part" "$url"
  elif command -v wget >/dev/null; then
    wget --quiet --output-document "$program.part" "$url"
  else
    false
  fi || die "could not fetch micromamba with curl or wget; put micromamba, mamba or conda on PATH"
  [[ $(sha256sum <"$program.part") == "$MICROMAMBA_SHA256  -" ]] ||
    die "$url does not have the pinned checksum; put micromamba, mamba or conda on PATH"
  chmod +x "$program.part"
  mv "$program.part" "$program"
}

find_installer() {
  local name
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  local fetched=$CACHE/micromamba-$MICROMAMBA_RELEASE
  [[ -x $fetched ]] || fetch_micromamba "$fetched"
  echo "$fetched"
}

# Prints one environment file: the first that is named, with the dependencies of any others.
join_environments() {
  grep -v '^ *#' "$1"
  (($# == 1)) || grep -h '^  - ' "${@:2}"
}

prefix_for() { echo "$CACHE/env-$(join_environments "$@" | sha256sum | cut -c1-12)"; }

install_environment() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "bevserve builds on Linux x86_64, not on $(uname -sm)"
  local prefix=$1 installer
  installer=$(find_installer) || exit 1
  echo "Installing ${*:2} into $prefix" >&2
  rm -rf "$prefix" # whatever an interrupted installation left
  join_environments "${@:2}" >"$prefix.yml"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$CACHE/mamba} \
    "$installer" env create --quiet --prefix "$prefix" --file "$prefix.yml" >&2 ||
    die "$installer could not install ${*:2}"
  touch "$prefix/.complete"
}

# Prints the folder of the environment that some files describe, having installed it if need be.
environment_for() {
  local prefix
  prefix=$(prefix_for "$@")
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$CACHE"
    (
      flock 9
      [[ -e $prefix/.complete ]] || install_environment "$prefix" "$@"
    ) 9>"$CACHE/install.lock" || exit 1
  fi
  echo "$prefix"
}

add_bare_packages() (
  flock 9
  installer=$(find_installer) || exit 1
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$CACHE/mamba} "$installer" install --yes --quiet --no-deps \
    --override-channels --channel conda-forge --prefix "$PREFIX" "${BARE_PACKAGES[@]}" >&2 ||
    die "$installer could not install ${BARE_PACKAGES[*]}"
  echo "${BARE_PACKAGES[*]}" >"$PREFIX/.bare-packages"
) 9>"$CACHE/install.lock"

add_python_packages() (
  flock 9
  cmp -s "$1" "$PREFIX/.requirements.txt" && exit
  PYTHONNOUSERSITE=1 "$PREFIX/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps \
    --requirement "$1" >&2 || die "pip could not install $1"
  cp "$1" "$PREFIX/.requirements.txt"
) 9>"$CACHE/install.lock"

environment_files=("$ROOT/environment.yml" "$ROOT/tests/environment.yml")
if [[ ${BEVSERVE_ENVIRONMENT:=full} == any ]]; then
  BEVSERVE_ENVIRONMENT=full
  [[ -e $(prefix_for "${environment_files[@]}")/.complete ]] || BEVSERVE_ENVIRONMENT=small
fi
case $BEVSERVE_ENVIRONMENT in
  small) PREFIX=$(environment_for "${environment_files[0]}") ;;
  full)
    PREFIX=$(environment_for "${environment_files[@]}") && add_python_packages "$ROOT/tests/requirements.txt" &&
      BEVSERVE_FFMPEG=$(environment_for "$ROOT/server/video/libavcodec/environment.yml") &&
      export BEVSERVE_FFMPEG
    ;;
  *) die "BEVSERVE_ENVIRONMENT is '$BEVSERVE_ENVIRONMENT'; give full, small or any" ;;
esac || exit 1
grep -qsxF "${BARE_PACKAGES[*]}" "$PREFIX/.bare-packages" || add_bare_packages || exit 1
export PATH=$PREFIX/bin:$PATH
export CXX=$PREFIX/bin/x86_64-conda-linux-gnu-g++
export CUDACXX=$PREFIX/bin/nvcc CUDAHOSTCXX=$CXX
export CMAKE_PREFIX_PATH=$PREFIX
export CCACHE_DIR=$CACHE/ccache CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=1
export CCACHE_DEPEND=1 # so that a miss does not run the preprocessor twice
export PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
