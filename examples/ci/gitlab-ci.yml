# ptd's ci/ptd.gitlab-ci.yml has been copied beside this file, and the variable PTD_TARBALL says where its tarball is.
include:
  - local: ptd.gitlab-ci.yml

# Keeps a trace and a page of each test that fails, and puts their report in the pipeline's tests.
check:
  extends: .ptd
  before_script:
    - autoreconf -fi && ./configure && make
  variables:
    PTD_OPTIONS: --each --only ./* --timeout 5min
    PTD_RUN: make check VERBOSE=1 LOG_COMPILER=ptd-ci

# Line coverage of the very binaries that were built. The image is yours: Debian 12 with your build tools, lcov and ptd.
coverage:
  image: $BUILD_IMAGE
  script:
    - autoreconf -fi && ./configure && make
    - mkdir traces
    - make check LOG_COMPILER="ptctl record --only '$PWD/*' --share-images -o $PWD/traces/%n.%p.bin.zst --"
    - ptdecode traces --format lcov --include "$PWD/*" -o coverage.info
    - genhtml --rc derive_function_end_line=0 --rc ignore_errors=inconsistent,inconsistent -o coverage coverage.info
  coverage: '/lines\.+: (\d+\.\d+)%/'
  artifacts:
    when: always
    paths: [coverage/, traces/]
