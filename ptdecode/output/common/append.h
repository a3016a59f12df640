/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdio.h>
#include <string.h>

/* Adds to the text in an array of char, as far as it has room. */
#define TEXT_APPEND(array, ...) snprintf((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)
