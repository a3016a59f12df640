# Line coverage of the very binaries that were built. The image is yours: Debian 12 with your build tools, lcov and ptd.
coverage:
  image: $BUILD_IMAGE
  script:
    - autoreconf -fi && ./configure && make
    - mkdir traces
    - make check LOG_COMPILER="ptctl record --only '$PWD/*' --share-images -o $PWD/traces/%n.%p.bin.zst --"
    - ptdecode traces --format lcov --include "$PWD/*" -o coverage.info
    - genhtml -o coverage coverage.info
  coverage: '/lines\.+: (\d+\.\d+)%/'
  artifacts:
    when: always
    paths: [coverage/, traces/]
