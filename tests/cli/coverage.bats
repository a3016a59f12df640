#!/usr/bin/env bats
# ptdecode --format lcov
load coverage

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	build_sample plain -O0
	mkdir traces
	for number in 27 8 1009; do
		record -q --share-images -o "traces/$number.bin.zst" -- plain/sample "$number" >/dev/null
	done
	export TRACES=$PWD/traces
}

# count_at FILE TEXT: of the line that holds TEXT.
count_at() {
	records_of DA | awk -v key="$1:$(grep -nF "$2" "$SOURCES/$1" | cut -d: -f1)" '$1 == key { print $2 }'
}

files_with() {
	ptdecode "$TRACES/8.bin.zst" --format lcov "$@" | sed -n 's|^SF:.*/coverage-||p' | xargs
}

@test "lines and calls agree with gcov, across threads, a child, a library and three runs" {
	build_sample counted -O0 --coverage
	for number in 27 8 1009; do
		counted/sample "$number" >/dev/null
	done
	run -0 ptdecode "$TRACES" --format lcov -o coverage.info
	assert_output ''
	agrees_with_gcov counted 60
	# So do the counts, but where fork and setjmp return twice.
	grep -nE 'fork\(|setjmp\(' "$SOURCES/coverage-sample.c" | sed 's/:.*/ /; s/^/coverage-sample.c:/' >twice
	assert_equal "$(awk '$2 != $3' both | grep -vFf twice)" ''
}

@test "the line that declares a function is listed, with its calls" {
	ptdecode "$TRACES" --format lcov -o coverage.info
	assert_equal "$(count_at coverage-sample.c 'int collatz(')" 6
	assert_equal "$(awk -F '[:,]' '/^SF:/ { file = $2 } $1 == "FN" { unlisted[file ":" $2] } $1 == "DA" { delete unlisted[file ":" $2] }
		END { for (place in unlisted) print place }' coverage.info)" ''
}

@test "lines and calls agree with gcov in C++ too" {
	mkdir counted
	g++ -g -O0 --coverage -o counted/classes "$SOURCES/coverage-classes.cc"
	counted/classes
	record -q -- "$(program coverage-classes.cc -O0)"
	ptdecode trace.bin --format lcov -o coverage.info
	agrees_with_gcov counted 22
}

@test "branches have the counts that arithmetic gives" {
	ptdecode "$TRACES/27.bin.zst" --format lcov -o coverage.info
	outcomes() {
		records_of BRDA | grep "^$1:$(grep -nF "$2" "$SOURCES/$1" | cut -d: -f1):" | cut -d' ' -f2 | xargs
	}
	# From 27, the sequence has 70 even numbers and 41 odd ones, and two threads follow it.
	assert_equal "$(outcomes coverage-sample.c '/* parity */')" '140 82'
	assert_equal "$(outcomes coverage-sample.c 'argc != 2')" '0 1'
	ptdecode "$TRACES/27.bin.zst" --format lcov --tid "$(stat_of '.threads[0].tid' "$TRACES/27.bin.zst")" -o coverage.info
	assert_equal "$(outcomes coverage-sample.c '/* parity */')" '- -'
}

@test "at -O2, inlined functions and their lines are counted" {
	build_sample fast -O2
	run -1 grep -w -e collatz -e clamp <(nm fast/sample)
	record -q -- fast/sample 27
	ptdecode trace.bin --format lcov -o coverage.info
	run -0 records_of FNDA
	assert_line 'coverage-sample.c:collatz 2'
	assert_line 'coverage-sample.h:clamp 2'
	assert_line 'coverage-library.c:library_unused 0'
	assert_line 'coverage-sample.c:never_called 0'
	assert_equal "$(count_at coverage-sample.c '3 * number + 1')" 82
	assert_equal "$(count_at coverage-sample.c 'usage:') $(count_at coverage-sample.c '"six"')" '0 1'
}

@test "--include and --exclude take globs, folders, relative paths and libraries" {
	assert_equal "$(files_with)" 'library.c sample.c sample.h'
	assert_equal "$(files_with --include '*.c' --exclude coverage-library.c)" sample.c
	assert_equal "$(files_with --include tests/programs/ --exclude '*.c')" sample.h
	assert_equal "$(cd "$PTD_SOURCE/docs" && files_with --include '../tests/*/*.h' --include ./none)" sample.h
	assert_equal "$(files_with --include libdigits.so)" 'library.c sample.h'
	run -1 ptdecode "$TRACES" --format lcov --include programs/cover -o coverage.info
	assert_output --partial 'passes --include and --exclude'
	[[ ! -e coverage.info ]]
}

@test "a snapshot and a filtered trace are lower bounds, and a whole trace is not" {
	assert_equal "$(ptdecode "$TRACES" --format lcov | grep ^TN | uniq)" TN:
	record -q --mode snapshot --size 16k -- "$CASES" steps 23 </dev/null >/dev/null
	run -0 ptdecode trace.bin --format lcov
	assert_line --partial 'lower bound, since trace.bin is a snapshot'
	assert_line TN:lower_bound

	record -q --filter "filter mark_a @ $CASES" -- "$CASES" mark_a
	run -0 ptdecode trace.bin --format lcov
	assert_line TN:lower_bound
	assert_line FNDA:1,mark_a
}

@test "a stripped program is covered through its unstripped twin" {
	strip -o stripped "$CASES"
	record -q -- ./stripped mark_a
	run -1 ptdecode trace.bin --format lcov
	assert_output --partial 'give the unstripped file with --elf'
	run -0 ptdecode trace.bin --format lcov --elf "$CASES"
	assert_line FNDA:1,mark_a
}

@test "lcov adds up separate decodes to the one-command result, and genhtml renders it" {
	cp -r "$TRACES" .
	add_up_in_parallel traces
	run -0 genhtml --branch-coverage --rc derive_function_end_line=0 -o html coverage.info
	refute_output --regexp 'WARNING|ERROR'
	assert_output --partial "($(records_of DA | grep -vc ' 0$') of $(records_of DA | wc -l) lines)"
	grep -qE '(lineNoCov|tlaUNC).*never' html/programs/coverage-sample.c.gcov.html
}

@test "genhtml renders optimised C++" {
	record -q -- "$(program coverage-classes.cc -O2)"
	ptdecode trace.bin --format lcov -o coverage.info
	run -0 genhtml --branch-coverage "${FOR_LCOV_2[@]}" -o html coverage.info
	refute_output --regexp 'WARNING|ERROR'
}
