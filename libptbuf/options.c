/* SPDX-License-Identifier: MIT */
#include "libptbuf/options.h"

#include <string.h>

#include "base/error.h"

int options_copy(void *ours, size_t our_size, const void *theirs, struct ptbuf_error *error)
{
	memset(ours, 0, our_size);
	if (!theirs)
		return 0;

	size_t their_size = *(const size_t *)theirs;
	if (their_size < sizeof(size_t))
		return FAIL(error, -EINVAL, "the options' size field is not set: give it their sizeof");
	for (size_t i = our_size; i < their_size; i++)
		if (((const uint8_t *)theirs)[i])
			return FAIL(error, -E2BIG, "the options use a field at byte %zu, which needs a newer libptbuf",
				    i);
	memcpy(ours, theirs, MIN(our_size, their_size));
	return 0;
}
