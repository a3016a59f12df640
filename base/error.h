/* SPDX-License-Identifier: MIT */
/* Libraries describe a failure once, where its cause is known; the program prints it. `error` may be NULL. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macro.h"
#include "base/ptbuf_error.h"

void error_describe(struct ptbuf_error *error, int appended_errno, const char *format, ...) PRINTF_LIKE(3, 4);

/* Stores the message and yields `code`, a negative errno. */
#define FAIL(error, code, ...)                         \
	({                                             \
		int failure_code = (code);             \
		error_describe(error, 0, __VA_ARGS__); \
		failure_code;                          \
	})

/* Stores "message: strerror(errno)" and yields -errno, which is never 0. */
#define FAIL_ERRNO(error, ...)                                     \
	({                                                         \
		int failure_errno = errno;                         \
		error_describe(error, failure_errno, __VA_ARGS__); \
		failure_errno > 0 ? -failure_errno : -EIO;         \
	})

#define FAIL_NO_MEMORY(error) FAIL(error, -ENOMEM, "out of memory")
