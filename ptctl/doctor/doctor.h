/* SPDX-License-Identifier: MIT */
#pragma once

/* `ptctl doctor`, with argv[0] the word "doctor". Returns the exit code: 0 when hardware tracing works, 2 for usage. */
int doctor_main(int argc, char **argv);
