# gzip's own test suite, for tests/suites and bench/record. It needs scripts/setup.bash.

# build_gzip FOLDER
build_gzip() {
	debian_source gzip "$1"
	[[ -x $1/gzip ]] || (cd "$1" && ./configure && make -j "$(nproc)") >"$1.log" 2>&1
}

# gzip_tests FOLDER: their names, but for list-big, which compresses 4 GiB.
gzip_tests() {
	# shellcheck disable=SC2016 # make's own syntax
	make -s -C "$1/tests" --eval 'names: ; @echo $(filter-out list-big,$(TESTS))' names
}
