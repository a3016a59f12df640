// SPDX-License-Identifier: MIT

// Fails in the way that its argument names. Go's own traceback says where.
package main

import (
	"bytes"
	"os"
	"sync"
	"time"
)

var (
	nowhere *int
	numbers []int
	buffer  *bytes.Buffer
	counts  map[string]int
)

//go:noinline
func dereferences() int {
	return *nowhere + 1
}

//go:noinline
func indexes(i int) int {
	return numbers[i]
}

//go:noinline
func panics() {
	panic("on purpose")
}

//go:noinline
func misusesLibrary() {
	buffer.WriteString("text")
}

//go:noinline
func assignsToNilMap() {
	counts["key"] = 1
}

//go:noinline
func unlocksTwice() {
	var lock sync.Mutex
	lock.Unlock()
}

//go:noinline
func survives() {
	defer func() { _ = recover() }()
	println(dereferences())
}

//go:noinline
func panicsAgain() {
	defer func() { panic(recover()) }()
	println(indexes(1))
}

// The panic stays on its stack while it waits, and the thread runs other goroutines.
//
//go:noinline
func waitsAfter(failure func()) {
	defer time.Sleep(time.Millisecond)
	failure()
}

func main() {
	survives()
	switch os.Args[1] {
	case "nil":
		println(dereferences())
	case "index":
		println(indexes(3))
	case "panic":
		panics()
	case "library":
		misusesLibrary()
	case "map":
		assignsToNilMap()
	case "fatal":
		unlocksTwice()
	case "again":
		panicsAgain()
	case "nil-and-wait":
		waitsAfter(func() { println(dereferences()) })
	case "panic-and-wait":
		waitsAfter(panics)
	case "goroutine":
		go panics()
		select {}
	}
	os.Exit(2)
}
