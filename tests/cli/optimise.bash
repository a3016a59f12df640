# Shared by the tests of --format bolt and --format llvm-sample.
load ../cli/soft

# record_edge_counts: sets EDGES to that program, and records it.
record_edge_counts() {
	EDGES=$(program edge-counts.S -g0 -no-pie -Wl,--emit-relocs)
	record -- "$EDGES"
}

# place FUNCTION[:MARK]: as an fdata file has it.
place() {
	local offset=0
	[[ $1 == outside ]] && echo '0 [unknown] 0' && return
	[[ $1 == *:* ]] && offset=0x$(nm "$EDGES" | sed -n "s/ a mark_${1#*:}\$//p")
	printf '1 %s %x\n' "${1%:*}" "$offset"
}

# The edges of edge-counts.S, by arithmetic: of 1200 rounds, every fourth calls, and a third take each case.
expected_edges() {
	local from to count
	while read -r from to count; do
		echo "$(place "$from") $(place "$to") 0 $((count * ${1:-1}))"
	done <<-EOF | sort
		outside main 1
		main:before_loop main:loop 1
		main:unless_fourth main:dispatch 900
		main:unless_fourth main:call_leaf 300
		main:call_leaf leaf/1 300
		main:call_leaf main:dispatch 300
		main:switch main:case_0 400
		main:switch main:case_1 400
		main:switch main:case_2 400
		main:break main:join 400
		main:case_1 main:case_2 400
		main:case_2 main:join 800
		main:join leaf/1 400
		main:join tail/1 800
		tail/1:tail_call leaf/1 800
		main:never main:count 1200
		main:count main:again 1200
		main:repeat main:loop 1199
		main:repeat main:call_library 1
		main:call_library outside 1
	EOF
}

own_edges() {
	grep -E ' (main|leaf/1|tail/1) ' | sort
}
