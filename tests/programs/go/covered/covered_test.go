// SPDX-License-Identifier: MIT

package covered

import "testing"

func TestDescribe(t *testing.T) {
	if Describe(-1) != "minus 1" || Describe(3) != "012" {
		t.Fail()
	}
}
