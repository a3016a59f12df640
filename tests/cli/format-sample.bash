# A recording of tests/programs/format-sample.c, which aborts, with two functions renamed to trouble.
MARKUP_NAME='</script><b>&;<!--'
ESCAPE_NAME=$'\e[31mred\xff'

# record_sample FOLDER: makes FOLDER/sample.bin. The program has no debug information, so names come from its symbols.
record_sample() {
	objcopy --strip-debug --redefine-sym "named_markup=$MARKUP_NAME" --redefine-sym "named_escape=$ESCAPE_NAME" \
		"$(program format-sample.c -O1)" "$1/sample"
	ptctl record --source soft -e intel_pt/cyc/u -o "$1/sample.bin" -- "$1/sample" abort &>/dev/null || (($? == 134))
}
