name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: PostgreSQL ${{ matrix.versions }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Two versions in one job add pg_upgrade from the first to the second.
        versions: ["15 18", "16", "17"]
    steps:
      - uses: actions/checkout@v4
      # The scripts refuse to upgrade a server package, and the runner comes with one.
      - name: Replace the runner's PostgreSQL with the PostgreSQL project's apt repository
        run: |
          sudo apt-get update
          sudo apt-get install -y postgresql-common
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          sudo apt-get purge -y 'postgresql-[0-9]*'
          sudo apt-get install -y postgresql-common
      - name: Test
        run: scripts/test ${{ matrix.versions }}
