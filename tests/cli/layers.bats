#!/usr/bin/env bats
# The check that keeps includes pointing one way.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	mkdir -p scripts low one/inner two
	printf '%s\n' 'low shared' one/inner one two >scripts/layers
	echo '#include "low/a.h"' | tee low/a.c one/inner/a.h two/a.c >/dev/null
	echo '#include "one/inner/a.h"' >one/a.c
}

lint() {
	"$PTD_SOURCE/scripts/lint-layers" .
}

@test "includes that follow the order pass, and one against it is named" {
	run -0 lint
	echo '#include "one/a.h"' >>one/inner/a.h
	run -1 lint
	assert_output 'one/inner/a.h:2: one is not above one/inner in scripts/layers'
}

@test "one program may not include another's folders" {
	echo '#include "one/inner/a.h"' >two/a.c
	run -1 lint
	assert_output 'two/a.c:1: one/inner is private to one'
}

@test "a folder needs a place in the order, and at most 32 files" {
	mkdir three
	echo | tee three/a.c two/{2..32}.h >/dev/null
	run -1 lint
	assert_output 'three has no place in scripts/layers'
	rm -r three
	echo >two/33.h
	run -1 lint
	assert_output 'two holds more than 32 source files and headers: split it'
}
