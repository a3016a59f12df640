#!/usr/bin/env bats
# A trace in each of its forms, cut and damaged in many places.
load ../cli/damage

@test "a file withstands 500 cuts and 500 flipped bytes" {
	record_threads
	withstands cut 500 trace.bin
	withstands flip 500 trace.bin
}

@test "a stream withstands 100 of each" {
	record_threads -o - | cat >stream.bin
	withstands cut 100 stream.bin
	withstands flip 100 stream.bin
}

@test "so does a compressed trace" {
	record_threads -o trace.bin.zst
	withstands cut 100 trace.bin.zst
	withstands flip 100 trace.bin.zst
}
