// SPDX-License-Identifier: MIT

// Faults in an inlined call, in a goroutine that has waited.
package main

import "time"

type order struct{ price int }

func (o *order) cost() int {
	return o.price
}

func double(o *order) int {
	return 2 * o.cost()
}

//go:noinline
func total(o *order) int {
	time.Sleep(time.Millisecond)
	return double(o) + 1
}

func main() {
	println(total(nil))
}
