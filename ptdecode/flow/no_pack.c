/* SPDX-License-Identifier: MIT */
/* Lets ptdecode link in a build that lacks the packer. */
#include "base/error.h"
#include "ptdecode/image/pack.h"

__attribute__((weak)) int spaces_pack(struct spaces *spaces UNUSED, const char *path UNUSED, struct ptbuf_error *error)
{
	return FAIL(error, -ENOSYS, "this build cannot pack");
}

__attribute__((weak)) int spaces_extract(struct spaces *spaces UNUSED, const char *directory UNUSED,
					 struct ptbuf_error *error)
{
	return FAIL(error, -ENOSYS, "this build cannot extract");
}
