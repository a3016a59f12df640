// SPDX-License-Identifier: GPL-2.0
/* A module for tests to load and patch while the kernel is being traced. Nothing calls its functions. */
#include <linux/jump_label.h>
#include <linux/module.h>

static DEFINE_STATIC_KEY_FALSE(is_patched);
static int before, after;

static noinline void spare_before(void)
{
	WRITE_ONCE(before, 1);
}

static noinline void spare_after(void)
{
	WRITE_ONCE(after, 1);
}

/* Which way it goes is in its code, and in no packet. */
static __used void spare_function(void)
{
	if (static_branch_unlikely(&is_patched))
		spare_after();
	else
		spare_before();
}

static int patch(const char *text __always_unused, const struct kernel_param *parameter __always_unused)
{
	static_branch_enable(&is_patched);
	return 0;
}

module_param_call(patch, patch, NULL, NULL, 0200);

MODULE_DESCRIPTION("Known code for the tests of kernel tracing");
MODULE_LICENSE("GPL");
