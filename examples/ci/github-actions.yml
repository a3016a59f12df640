# Keeps a trace of each test that fails. The image is yours: Debian 12 with your build tools and ptd installed.
name: tests
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    container: ${{ vars.BUILD_IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - run: autoreconf -fi && ./configure && make
      - run: |
          mkdir traces
          make check VERBOSE=1 LOG_COMPILER="ptctl record --mode snapshot --on fail --on crash --timeout 5min \
            --only '$PWD/*' -o $PWD/traces/%n.%p.bin.zst --"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: traces
          path: traces/
