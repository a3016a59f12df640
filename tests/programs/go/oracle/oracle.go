// SPDX-License-Identifier: MIT

// Package oracle prints stacks as the Go runtime sees them.
package oracle

import (
	"fmt"
	"runtime"
	"sync"
)

var seen sync.Map

// Note prints its caller's stack in the folded format, unless it has done so before. Inlined calls are left out.
//
//go:noinline
func Note() {
	var addresses [256]uintptr
	count := runtime.Callers(2, addresses[:])
	if _, known := seen.LoadOrStore(addresses, true); known {
		return
	}
	stack := ""
	frames := runtime.CallersFrames(append([]uintptr(nil), addresses[:count]...))
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.Func != nil && frame.Function != "runtime.goexit" {
			stack = frame.Function + ";" + stack
		}
	}
	fmt.Println(stack[:len(stack)-1])
}
