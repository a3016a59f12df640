# Keeps a trace and a page of each test that fails, and puts their report in the job's summary.
# ptd's ci/action.yml has been copied to .github/actions/ptd, and the variable PTD_TARBALL says where its tarball is.
name: tests
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: autoreconf -fi && ./configure && make
      - uses: ./.github/actions/ptd
        with:
          tarball: ${{ vars.PTD_TARBALL }}
          options: --each --only ./* --timeout 5min
          run: make check VERBOSE=1 LOG_COMPILER=ptd-ci
