# A composite action. Copy this file to .github/actions/ptd/action.yml; docs/ci.md shows its use.
# ptd's tests run its shell steps and lint it. It has not run on GitHub.
name: Record tests with ptd
description: Runs a test command, keeps a trace and a page of each failure, and puts the report in the job's summary.

inputs:
  run:
    description: The test command, for bash.
    required: true
  tarball:
    description: The URL or path of the file that ptd's scripts/tarball made.
    required: true
  sha256:
    description: The tarball's checksum. It is not checked if this is empty.
    default: ''
  options:
    description: Options of ptd-ci(1), such as "--each --timeout 5min". They are split at spaces.
    default: ''
  name:
    description: The artifact's name, which must differ for each use in a workflow run.
    default: ptd-failures

runs:
  using: composite
  steps:
    - id: unpack
      shell: bash
      env:
        PTD_TARBALL: ${{ inputs.tarball }}
        PTD_SHA256: ${{ inputs.sha256 }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/ptd.XXXXXX")
        case $PTD_TARBALL in
        *://*) curl -fsSL --retry 3 -o "$folder/ptd.tar.gz" "$PTD_TARBALL" ;;
        *) cp "$PTD_TARBALL" "$folder/ptd.tar.gz" ;;
        esac
        [ -z "$PTD_SHA256" ] || echo "$PTD_SHA256  $folder/ptd.tar.gz" | sha256sum --check --quiet
        tar -xzf "$folder/ptd.tar.gz" -C "$folder" --strip-components 1
        chmod a+rx "$folder"
        echo "folder=$folder" >>"$GITHUB_OUTPUT"

    - id: record
      shell: bash
      env:
        PTD_FOLDER: ${{ steps.unpack.outputs.folder }}
        PTD_OPTIONS: ${{ inputs.options }}
        PTD_RUN: ${{ inputs.run }}
      run: |
        set -f
        # shellcheck disable=SC2086 # a list of words
        exec "$PTD_FOLDER/bin/ptd-ci" --output "$PTD_FOLDER/failures" --summary "$GITHUB_STEP_SUMMARY" $PTD_OPTIONS \
          -- bash -eo pipefail -c "$PTD_RUN"

    - if: always() && steps.unpack.outcome == 'success'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.unpack.outputs.folder }}/failures
        if-no-files-found: ignore
