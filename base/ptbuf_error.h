/* SPDX-License-Identifier: MIT */
/* Installed beside ptbuf.h, which includes it. */
#ifndef PTBUF_ERROR_H
#define PTBUF_ERROR_H

/* A function that fails returns a negative errno and, when given one of these, fills it with one line for the user. */
struct ptbuf_error {
	char message[512];
};

#endif
