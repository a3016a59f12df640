# A job template. Copy this file into your project, include it, and extend .ptd; docs/ci.md shows how.
# ptd's tests run its script. It has not run on GitLab.
#
#   PTD_RUN      the test command, for bash
#   PTD_TARBALL  the URL or path of the file that ptd's scripts/tarball made
#   PTD_SHA256   its checksum, if it is to be checked
#   PTD_OPTIONS  options of ptd-ci(1), which are split at spaces
.ptd:
  script:
    - |
      folder=$(mktemp -d)
      case ${PTD_TARBALL:?} in
      *://*) curl -fsSL --retry 3 -o "$folder/ptd.tar.gz" "$PTD_TARBALL" ;;
      *) cp "$PTD_TARBALL" "$folder/ptd.tar.gz" ;;
      esac
      [ -z "${PTD_SHA256:-}" ] || echo "$PTD_SHA256  $folder/ptd.tar.gz" | sha256sum --check --quiet
      tar -xzf "$folder/ptd.tar.gz" -C "$folder" --strip-components 1
      chmod a+rx "$folder"
    - (set -f && exec "$folder/bin/ptd-ci" --output ptd-failures ${PTD_OPTIONS:-} -- bash -eo pipefail -c "${PTD_RUN:?}")
  artifacts:
    when: always
    expose_as: ptd failures
    paths: [ptd-failures/]
    reports:
      junit: ptd-failures/junit.xml
