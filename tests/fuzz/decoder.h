/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

/*
 * Runs ptdecode --verify on `inputs`, a NULL-terminated list of arguments, in the format that `choice` picks. It may
 * decode them or refuse them, but its engines must agree.
 */
void decode_somehow(uint8_t choice, const char *const *inputs);
