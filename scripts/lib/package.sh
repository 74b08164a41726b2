# shellcheck shell=bash
# A .deb and a tarball, with the files at the paths that the original installation's pg_config gives.

notices_file() { echo "$("$PG_CONFIG" --sharedir)/extension/opencl_ext.NOTICES"; }

# The licence notices of the crates and of the standard library that are linked in. Fails if one cannot be made.
install_notices() {
  command -v python3 >/dev/null || ensure_packages python3
  say "Collecting the licence notices of the dependencies"
  env -C "$REPO" python3 -B -m scripts.notices "$PG_FEATURE" >"$(notices_file)"
}

# It has no entries for folders, so that unpacking it at / changes no folder's owner or mode.
make_tarball() {
  find_extension -printf '%P\n' | sort |
    tar --create --gzip --file "$1" --owner 0 --group 0 --directory "$PREFIX" --files-from -
}

# What the library and the worker link to. dpkg-shlibdeps insists on a source package's control file.
library_dependencies() {
  local binaries
  mapfile -t binaries < <(find "$1" -name opencl_ext.so -o -name opencl_ext_worker)
  install -D /dev/null "$1.source/debian/control"
  env -C "$1.source" dpkg-shlibdeps --warnings=0 -O "${binaries[@]}" | sed 's/^shlibs:Depends=//'
}

make_deb() {
  local root=$1 name=$2 major=${PG_FEATURE#pg} depends
  mkdir "$root/DEBIAN"
  depends=$(library_dependencies "$root")
  if [[ -d $root/usr/lib/postgresql/$major ]]; then depends="postgresql-$major, $depends"; fi
  install -D -m 644 "$REPO/LICENSE" "$root/usr/share/doc/$name/copyright"
  { echo && cat "$(notices_file)"; } >>"$root/usr/share/doc/$name/copyright"
  gzip -9n <"$REPO/CHANGELOG.md" >"$root/usr/share/doc/$name/changelog.gz"
  cat >"$root/DEBIAN/control" <<CONTROL
Package: $name
Version: $(manifest_version version)
Architecture: $(dpkg --print-architecture)
Maintainer: The opencl_ext contributors
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: $depends
Recommends: ocl-icd-libopencl1, pocl-opencl-icd | opencl-icd
Section: database
Priority: optional
Description: filters and aggregates on OpenCL devices for PostgreSQL $major
 An index access method that keeps columns on a GPU or another OpenCL device,
 and plan nodes that run unchanged SQL there.
CONTROL
  dpkg-deb --root-owner-group --build "$root" "$3" >/dev/null
}

# Writes both into the folder given, and sets TARBALL and DEB to their paths.
build_packages() {
  local stage name=postgresql-${PG_FEATURE#pg}-opencl-ext file
  stage=$(mktemp -d "$PRIVATE_ROOT/package.XXXXXX")
  at_exit rm -rf "$stage"
  file=$1/${name}_$(manifest_version version)_$(dpkg --print-architecture)
  TARBALL=$file.tar.gz DEB=$file.deb
  mkdir -p "$1" "$stage/root"
  install_extension "$PG_FEATURE"
  install_notices
  make_tarball "$TARBALL"
  tar --extract --file "$TARBALL" --directory "$stage/root"
  make_deb "$stage/root" "$name" "$DEB"
}
