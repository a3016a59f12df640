/* SPDX-License-Identifier: MIT */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which is 0 at the start, over more bytes. "123456789" gives 0xe3069283. */
uint32_t crc32c(uint32_t crc, const void *bytes, size_t size);

/* Extends `crc` over `size` bytes whose own checksum is `next_crc`. */
uint32_t crc32c_join(uint32_t crc, uint32_t next_crc, size_t size);
