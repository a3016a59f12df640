#!/usr/bin/env bats
# --format bolt and --format llvm-sample, against arithmetic. tests/slow/optimise.bats gives them to the tools.
load optimise

# body_of FUNCTION: its part of the sample profile on standard input, less the totals, which depend on the code's size.
body_of() {
	sed -n "/^$1:/,/^[^ ]/{/^$1:/{s/:[0-9]*:/:/p}; /^ /{s/\\(: [a-z]*\\):[0-9]*\$/\\1/; p}}"
}

@test "each edge's count is what arithmetic says, on both engines" {
	record_edge_counts
	assert_equal "$(ptdecode trace.bin --format bolt --verify --strict | own_edges)" "$(expected_edges)"
	assert_equal "$(ptdecode trace.bin --format bolt --engine libipt | own_edges)" "$(expected_edges)"
}

@test "traces add up, also of a copy of the program and beneath a shell" {
	record_edge_counts
	cp "$EDGES" copy
	record -o second.bin -- sh -c './copy; ./copy'
	assert_equal "$(ptdecode . --format bolt | own_edges)" "$(expected_edges 3)"
}

@test "each line's count is what arithmetic says, with its callees and what was inlined" {
	record -- "$(program line-counts.c -O0)" 1000
	ptdecode trace.bin --format llvm-sample --verify --strict -o profile
	# Compilers differ in whether the inlined call and its closing brace have code of their own.
	assert_equal "$(body_of work <profile | grep -vxE ' 5: 1000|  4: 1000')" "$(
		cat <<-EOF
			work:1
			 1: 1
			 2: 1001
			 3: 1000
			 4: 1000 common:750 rare:250
			 6: 1000
			 7: 0
			 9: 1
			 5: inlined
			  2: 1000
			  3: 100 rare:100
		EOF
	)"
	assert_equal "$(body_of rare <profile | head -n 1)" rare:350
}

@test "--include chooses a library, and one that is not chosen is left out" {
	cp "$(program line-counts.c -O0 -shared -fPIC -Dmain=unused)" libwork.so
	gcc -g -x c -o caller - -L. -lwork -Wl,-rpath,"$PWD" <<<'void work(int); int main(void) { work(40); work(60); }'
	record -- ./caller
	run -0 ptdecode trace.bin --format bolt --include libwork.so
	assert_line '0 [unknown] 0 1 work 0 0 2'
	assert_line --regexp '^1 work [0-9a-f]+ 1 common/1 0 0 75$'
	refute_output --partial main
	run -0 ptdecode trace.bin --format llvm-sample --include '*.so'
	assert_line ' 4: 100 common:75 rare:25'
	run -0 ptdecode trace.bin --format llvm-sample
	assert_line --regexp '^main:[0-9]+:1$'
	refute_output --partial common
}

@test "BOLT gets one build of one file, while a sample profile adds programs up" {
	cp "$(program line-counts.c -O0)" one
	cp "$(program line-counts.c -O0 -no-pie)" two
	record -- sh -c './one 100; ./two 300'
	run -1 ptdecode trace.bin --format bolt
	assert_output --regexp 'choose among .*/(one|two) and .*/(one|two) with --include'
	run -0 ptdecode trace.bin --format bolt --exclude two
	assert_line --regexp ' 1 common/1 0 0 75$'
	run -0 ptdecode trace.bin --format llvm-sample
	assert_line ' 4: 400 common:300 rare:100'

	record -o old.bin -- ./one 1
	mv two one
	record -o new.bin -- ./one 1
	run -1 ptdecode old.bin new.bin --format bolt
	assert_output --partial "different builds of $PWD/one"
	run -1 ptdecode trace.bin --format bolt --include absent
	assert_output --partial 'no program or library that ran passes --include'
}

@test "a trace that is cut short gives lower counts, reports its gap and fails --strict" {
	record -- "$(program line-counts.c -O0)" 300000
	truncate -s -200K trace.bin
	for format in bolt llvm-sample; do
		run -3 ptdecode trace.bin --format $format --strict --elf "$(program line-counts.c -O0)" -o $format
		assert_output --partial 'gap'
	done
	assert [ "$(awk '$5 == "common/1" { print $8 }' bolt)" -lt 225000 ]
}

@test "a stripped program is refused with the cure, which works" {
	local whole
	whole=$(program line-counts.c -O0)
	strip -o line-counts "$whole"
	record -- ./line-counts 100
	for format in bolt llvm-sample; do
		run -1 ptdecode trace.bin --format $format -o out
		assert_output --partial 'give the unstripped file with --elf'
		assert [ ! -e out ]
		run -0 ptdecode trace.bin --format $format --elf "$whole"
		assert_output --partial common
	done
}
