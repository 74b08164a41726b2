# shellcheck shell=bash
# The virtual environment of the tests and the benchmark.

# Brings .venv in line with requirements-dev.txt and puts it first on PATH.
ensure_venv() {
  local venv=$REPO/.venv requirements=$REPO/requirements-dev.txt
  if ! cmp -s "$requirements" "$venv/installed.txt"; then
    say "Installing the Python packages of requirements-dev.txt in $venv"
    python3 -c "import ensurepip" 2>/dev/null || ensure_packages python3-venv
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --no-deps -r "$requirements"
    cp "$requirements" "$venv/installed.txt"
  fi
  PATH=$venv/bin:$PATH
}
