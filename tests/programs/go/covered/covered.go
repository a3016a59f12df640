// SPDX-License-Identifier: MIT

// Package covered is partly tested.
package covered

import "strconv"

// Describe names a number.
func Describe(number int) string {
	if number < 0 {
		return "minus " + strconv.Itoa(-number)
	}
	if number > 100 {
		return "many " + strconv.Itoa(number/100)
	}
	text := ""
	for i := 0; i < number; i++ {
		text += strconv.Itoa(i)
	}
	return text
}
