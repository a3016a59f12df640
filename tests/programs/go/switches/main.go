// SPDX-License-Identifier: MIT

// The ways in which a goroutine leaves its stack and comes back. Each leaf has one true stack.
package main

import (
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"example.com/programs/oracle"
)

var group sync.WaitGroup

//go:noinline
func leafFirst() { oracle.Note() }

//go:noinline
func leafSecond() { oracle.Note() }

//go:noinline
func leafGrown() { oracle.Note() }

//go:noinline
func leafRecovered() { oracle.Note() }

//go:noinline
func leafEarly() { oracle.Note() }

//go:noinline
func leafLate() { oracle.Note() }

//go:noinline
func step(turn chan int, leaf func()) {
	<-turn
	leaf()
}

//go:noinline
func first(turn chan int) {
	for i := 0; i < 100; i++ {
		step(turn, leafFirst)
	}
	group.Done()
}

//go:noinline
func second(turn chan int) {
	for i := 0; i < 100; i++ {
		step(turn, leafSecond)
	}
	group.Done()
}

func channels() {
	a, b := make(chan int), make(chan int)
	group.Add(2)
	go first(a)
	go second(b)
	for i := 0; i < 100; i++ {
		a <- i
		b <- i
	}
	group.Wait()
}

// Never returns from stay() while it works, so no return tells the two goroutines apart.
//
//go:noinline
func stay(leaf func()) {
	for i := 0; i < 100; i++ {
		runtime.Gosched()
		leaf()
	}
	group.Done()
}

//go:noinline
func twinA() { stay(leafFirst) }

//go:noinline
func twinB() { stay(leafSecond) }

func twins() {
	group.Add(2)
	go twinA()
	go twinB()
	group.Wait()
}

//go:noinline
func grow(depth int) int {
	var ballast [512]int
	if depth == 0 {
		leafGrown()
		return 0
	}
	ballast[depth] = grow(depth - 1)
	return ballast[depth%7]
}

func growth() { grow(100) }

//go:noinline
func fail(pointer *int) int { return *pointer }

//go:noinline
func survive() {
	defer func() { recover() }()
	runtime.Gosched()
	fail(nil)
}

func recovery() {
	for i := 0; i < 10; i++ {
		survive()
		leafRecovered()
	}
}

// Only a signal can take the thread from this loop. It goes on until the other goroutine has had the thread.
//
//go:noinline
func spin(leaf func(), interrupted chan int) {
	for count := 0; count < 3; {
		for i := 0; i < 1000000; i++ {
		}
		select {
		case <-interrupted:
			count++
			leaf()
		default:
		}
	}
}

//go:noinline
func early(interrupted chan int) { spin(leafEarly, interrupted) }

//go:noinline
func late(interrupted chan int) { spin(leafLate, interrupted) }

func preemption() {
	runtime.GOMAXPROCS(1)
	interrupted := make(chan int)
	go func() {
		for {
			time.Sleep(time.Millisecond)
			interrupted <- 1
		}
	}()
	early(interrupted)
	late(interrupted)
}

// The sleep costs this goroutine its processor, so it goes on in another thread. The one that it slept in goes idle
// without reaching the scheduler, and after the last sleep nothing wakes it.
//
//go:noinline
func sleep(leaf func()) {
	for left := syscall.NsecToTimespec(int64(50 * time.Millisecond)); syscall.Nanosleep(&left, &left) != nil; {
	}
	leaf()
	runtime.Gosched()
}

//go:noinline
func sleepEarly() { sleep(leafEarly) }

//go:noinline
func sleepLate() { sleep(leafLate) }

func systemCalls() {
	runtime.GOMAXPROCS(1)
	go func() {
		for {
			runtime.Gosched()
		}
	}()
	sleepEarly()
	sleepLate()
}

func main() {
	map[string]func(){
		"channels": channels, "twins": twins, "growth": growth, "recovery": recovery, "preemption": preemption,
		"system-calls": systemCalls,
	}[os.Args[1]]()
}
