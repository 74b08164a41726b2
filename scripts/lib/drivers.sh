# shellcheck shell=bash
# Further OpenCL drivers and compilers. Each lies in a private folder, so that the system's list of drivers stays as it is.

# The names of the drivers that conda-forge has for a CPU, and their packages.
# shellcheck disable=SC2034
declare -A CONDA_DRIVERS=([intel]=intel-opencl-rt [pocl]=pocl-cpu=7)

# Installs the driver of that name, and prints the folder that OCL_ICD_VENDORS must name for it.
driver_folder() {
  conda_can_supply "$1" || die "the driver ${CONDA_DRIVERS[$1]} comes from conda-forge; put micromamba on PATH"
  ensure_conda "$1" "${CONDA_DRIVERS[$1]}"
  echo "$(conda_folder "$1")/etc/OpenCL/vendors"
}

# Unpacks Intel's ocloc and AMD's device libraries under COMPILERS. Installing them would add a driver to the system.
ensure_offline_compilers() {
  local package
  COMPILERS=$PRIVATE_ROOT/compilers
  claim_private_root
  ensure_packages clang-15 libclang-cpp14
  [[ ! -e $COMPILERS/complete ]] || return 0
  for package in intel-opencl-icd libigc1 libigdfcl1 libigdgmm12 libllvmspirvlib14 libopencl-clang14 rocm-device-libs; do
    unpack_package "$package" "$package" "$COMPILERS"
  done
  touch "$COMPILERS/complete"
}
