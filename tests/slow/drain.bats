#!/usr/bin/env bats
# The hw source's drain on a simulated large machine. Its time is simulated too, so nothing here depends on the host's.
load ../cli/common

@test "128 rings share a slow reader fairly, and 1,000 threads cost a drain no more system calls than 10" {
	"$PTD_BUILD/bench/capture-rings"
}
