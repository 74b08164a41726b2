# shellcheck shell=bash
# Debian packages, installed without creating or restarting a PostgreSQL cluster.

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -y -q --no-install-recommends --no-remove "$@"
}

update_package_lists() {
  [[ -n ${lists_updated:-} ]] || as_root apt-get update -q
  lists_updated=1
}

apt_offers() { [[ $(LC_ALL=C apt-cache policy "^$1\$" 2>/dev/null) =~ Candidate:\ [0-9] ]]; }

# Upgrading a server package restarts its clusters, which is for their owner to decide.
refuse_server_upgrade() {
  local upgraded
  upgraded=$(apt-get install --simulate --no-install-recommends "$@" |
    awk '$1 == "Inst" && $2 ~ /^postgresql-([0-9]+|common)$/ && $3 ~ /^\[/ { printf "%s ", $2 }')
  [[ -z $upgraded ]] || die "this would upgrade ${upgraded}and restart its clusters; upgrade first, then try again"
}

# A server package creates and starts a cluster named "main" unless this setting forbids it.
apt_install_without_cluster() {
  local setting=/etc/postgresql-common/createcluster.d/opencl_ext.conf
  at_exit as_root rm -f "$setting"
  as_root install -D -m 644 "$REPO/scripts/lib/no-cluster.conf" "$setting"
  apt_install "$@"
  as_root rm -f "$setting"
}

ensure_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "the set-up needs Debian's package tools, to install: $*"
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "Installing Debian packages: ${missing[*]}"
  update_package_lists
  refuse_server_upgrade "${missing[@]}"
  if [[ " ${missing[*]} " =~ \ postgresql-[0-9]+\  ]]; then
    apt_install_without_cluster "${missing[@]}"
  else
    apt_install "${missing[@]}"
  fi
}

# Names the package $1 for apt: with the version in which the package $2 is installed, if a repository still has that.
installed_release() {
  local version
  version=$(dpkg-query -W -f '${Version}' "$2" 2>/dev/null) || true
  if [[ -n $version && $(apt-cache madison "$1") == *" $version |"* ]]; then echo "$1=$version"; else echo "$1"; fi
}

# Unpacks the package $1, in the release of the package $2, under the folder $3. Nothing is installed.
unpack_package() {
  local wanted download
  update_package_lists
  wanted=$(installed_release "$1" "$2")
  say "Unpacking the Debian package $wanted in $3"
  download=$(mktemp -d)
  at_exit rm -rf "$download"
  env -C "$download" apt-get download -q -o APT::Sandbox::User="$(id -un)" "$wanted" >&2
  dpkg-deb --extract "$download"/*.deb "$3"
}

# What building the extension takes, beside PostgreSQL and Rust. PostgreSQL's headers include ICU's and OpenSSL's.
ensure_build_packages() {
  ensure_packages build-essential ca-certificates curl libclang-dev libicu-dev libssl-dev
}

ensure_opencl() { ensure_packages pocl-opencl-icd ocl-icd-libopencl1; }
