# Shared by the tests of --format lcov.
load ../cli/soft

SOURCES=$PTD_SOURCE/tests/programs
# As in docs/coverage.md.
FOR_LCOV_2=(--rc derive_function_end_line=0 --rc 'ignore_errors=inconsistent,inconsistent')

# build_sample FOLDER FLAG...: makes FOLDER/sample and its library.
build_sample() {
	mkdir "$1"
	gcc -g "${@:2}" -shared -fPIC -o "$1/libdigits.so" "$SOURCES/coverage-library.c"
	gcc -g "${@:2}" -pthread -o "$1/sample" "$SOURCES/coverage-sample.c" -L"$1" -ldigits -Wl,-rpath,"$PWD/$1"
}

# records_of KIND [FILE]: lines of "SOURCE:LINE COUNT" for DA, "SOURCE:NAME COUNT" for FNDA, and so on, sorted.
records_of() {
	awk -F '[:,]' -v kind="$1" '/^SF:/ { sub(/.*\//, ""); file = $0 }
		$1 == kind && kind == "DA" { print file ":" $2, $3 }
		$1 == kind && kind == "FNDA" { print file ":" $3, $2 }
		$1 == "FNA" && kind == "FNDA" { print file ":" $4, $3 } # as lcov 2 writes it
		$1 == kind && kind == "BRDA" { print file ":" $2 ":" $4, $5 }' "${2:-coverage.info}" | LC_ALL=C sort
}

# gcov_records KIND FOLDER: the same from gcov, summed over the copies in FOLDER's objects.
gcov_records() {
	local filter='(.lines[] | "\($file):\(.line_number) \(.count)")'
	[[ $1 == DA ]] || filter='(.functions[] | "\($file):\(.name) \(.execution_count)")'
	find "$2" -name '*.gcno' -exec gcov --json-format --stdout {} + 2>/dev/null |
		jq -r ".files[] | (.file | sub(\".*/\"; \"\")) as \$file | $filter" |
		awk '{ sums[$1] += $2 } END { for (key in sums) print key, sums[key] }' | LC_ALL=C sort
}

# agrees_with_gcov FOLDER LEAST-LINES: on what ran, for the lines that both list, and on the calls of every function.
agrees_with_gcov() {
	LC_ALL=C join <(records_of DA) <(gcov_records DA "$1") >both
	assert_equal "$(awk '($2 > 0) != ($3 > 0)' both)" ''
	assert [ "$(wc -l <both)" -ge "$2" ]
	grep -q ' 0 0$' both
	diff <(records_of FNDA) <(gcov_records FNDA "$1")
}

# add_up_in_parallel FOLDER: as docs/coverage.md does it, into sum.info.
add_up_in_parallel() {
	HOME=$PWD parallel ptdecode {} --format lcov -o {}.info ::: "$1"/*.bin.zst
	local branches=(--branch-coverage "${FOR_LCOV_2[@]}")
	[[ $(lcov --version) != *'version 1.'* ]] || branches=(--rc lcov_branch_coverage=1)
	HOME=$PWD parallel -X -j 1 lcov -q "${branches[@]}" -o sum.info -a={} ::: "$1"/*.info
	ptdecode "$1" --format lcov -o coverage.info
	local kind
	for kind in DA FNDA BRDA; do
		[[ $(records_of $kind) ]]
		diff <(records_of $kind) <(records_of $kind sum.info)
	done
}
