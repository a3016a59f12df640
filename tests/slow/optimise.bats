#!/usr/bin/env bats
# What BOLT, clang and llvm-profgen make of --format bolt and --format llvm-sample.
load ../cli/optimise

PROGRAMS=$PTD_SOURCE/tests/programs

setup_file() {
	local tool
	for tool in llvm-bolt-19 clang-19 llvm-profgen-19; do
		command -v $tool >/dev/null || skip "$tool is not installed: see the group optimise in scripts/packages"
	done
}

# optimise FILE [FLAG...]: BOLT takes the profile of trace.bin with no warning, and writes ./optimised.
optimise() {
	ptdecode trace.bin --format bolt --strict --include "$1" -o profile.fdata
	run -0 llvm-bolt-19 "$1" -o optimised -data profile.fdata -reorder-blocks=ext-tsp -split-functions \
		-update-debug-sections "${@:2}"
	assert_line --regexp '[1-9][0-9]* out of .* have non-empty execution profile'
	# That warning is about the file, in which gcc has put cold code apart.
	assert_equal "$(grep -E 'WARNING|invalid|stale' <<<"$output" | grep -v 'split function detected on input')" ''
	# That one is "[unknown]", which stands for all other files.
	assert_line 'BOLT-INFO: profile for 1 objects was ignored'
}

@test "BOLT's own graph of a small program has the counts that arithmetic says, and notices a wrong edge" {
	record_edge_counts
	optimise "$EDGES" -print-cfg -print-only=main
	assert_equal "$(sed -n 's/^  Exec Count *: //p' <<<"$output" | xargs)" '1 1 1200 300 1200 400 400 800 1200 1200 1200 1'
	./optimised

	echo "$(place main:unless_fourth) $(place main:switch) 0 5" >>profile.fdata
	run -0 llvm-bolt-19 "$EDGES" -o optimised -data profile.fdata
	assert_output --partial 'invalid (possibly stale) profile'
}

@test "BOLT takes C++ with exceptions and cold parts, from gcc and clang" {
	local compiler
	for compiler in g++ clang++-19; do
		$compiler -O2 -g -Wl,--emit-relocs -o shapes "$PROGRAMS/optimise-shapes.cc"
		record -- ./shapes >expected
		optimise ./shapes
		./optimised | cmp - expected
	done
}

@test "BOLT tells apart static functions of one name, in a library" {
	local part
	for part in first second; do
		gcc -O2 -fPIC -c -Dwork=$part -Dmain=unused_$part -o $part.o "$PROGRAMS/line-counts.c"
	done
	gcc -shared -Wl,--emit-relocs -o libwork.so first.o second.o
	gcc -x c -o caller - -L. -lwork -Wl,-rpath,"$PWD" <<<'void first(int), second(int); int main(void) { first(40); second(400); }'
	record -- ./caller
	optimise libwork.so -print-cfg -print-only='common.*'
	assert_equal "$(awk '/^Binary Function/ { name = $3 } /^  Exec Count  :/ { print substr(name, 2, 8), $4 }' <<<"$output" | xargs)" \
		'common/1 30 common/2 300'
	mv optimised libwork.so
	./caller
}

clang() {
	clang++-19 -O2 -gline-tables-only -fdebug-info-for-profiling -no-pie "$@"
}

@test "clang takes the profile with no warning, and promotes the indirect call that it shows" {
	clang -o shapes "$PROGRAMS/optimise-shapes.cc"
	record -- ./shapes >expected
	ptdecode trace.bin --format llvm-sample --strict -o profile
	run -0 clang -Werror -fprofile-sample-use=profile -mllvm -report-profile-staleness -Rpass='pgo-icall-prom|sample-profile' \
		-o optimised "$PROGRAMS/optimise-shapes.cc"
	refute_output --partial warning
	assert_line --regexp '^\(0/[1-9][0-9]*\) of callsites. profile are invalid'
	assert_line --regexp 'Promote indirect call to _ZNK6Square4areaEv with count 750 out of 1000'
	./optimised | cmp - expected
}

@test "bare line tables are refused, since they do not say where functions begin" {
	clang-19 -O2 -gline-tables-only -o bare "$PROGRAMS/line-counts.c"
	record -- ./bare 100
	run -1 ptdecode trace.bin --format llvm-sample
	assert_output --partial 'build with -g'
}

# llvm-profgen's input, from perf's decoding: how often each range between two branches ran, then each branch.
ranges_and_branches() {
	perf script -i trace.bin --itrace=b -F ip,addr | awk '
		function list(counts, key, total) { for (key in counts) total++; print total; for (key in counts) print key ":" counts[key] }
		length(last) == 6 && length($1) == 6 { ranges[last "-" $1]++ }
		length($1) == 6 && length($3) == 6 { branches[$1 "->" $3]++ }
		{ last = $3 }
		END { list(ranges); list(branches) }'
}

# Each line's count beneath the functions that hold it. llvm-profgen also counts the code of line 0, which comes out
# before a function's start.
line_counts() {
	awk '{ match($0, /^ */); depth = RLENGTH }
		!depth { sub(/:.*/, ""); path[0] = $0; next }
		$2 !~ /^[0-9]+$/ { sub(/:[0-9]+$/, "", $2); path[depth] = path[depth - 1] " " $1 $2; next }
		$2 && $1 + 0 < 32768 { print path[depth - 1], $1, $2 }' "$1" | sort
}

@test "each line's count is what llvm-profgen makes of perf's decoding" {
	clang -o shapes "$PROGRAMS/optimise-shapes.cc"
	record -- ./shapes >/dev/null
	ptdecode trace.bin --format llvm-sample -o ours
	ranges_and_branches >counts
	llvm-profgen-19 --binary shapes --unsymbolized-profile counts --use-offset=0 --format text --output theirs
	assert [ "$(line_counts theirs | wc -l)" -gt 100 ]
	diff <(line_counts ours) <(line_counts theirs)
}
