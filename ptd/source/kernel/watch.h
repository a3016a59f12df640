/* SPDX-License-Identifier: MIT */
/*
 * Gives a session the kernel's code, and every change to it. The kernel patches itself at boot and as it runs, so no
 * file holds what ran: the code is copied from memory.
 *
 * The kernel's text and each module become an MMAP2 record with an image. BPF programs and trampolines become a KSYMBOL
 * record, and a JIT record of pid 0. A patch is a TEXT_POKE record. Whatever cannot be had is a notice.
 */
#pragma once

#include "ptd/source/percpu/percpu.h"

enum {
	KERNEL_WATCH_LOCKED_BYTES = 260 * KIB /* on each CPU */
};

struct kernel_watch;

/* Hands over the code as it is now. NULL when the kernel's addresses are hidden, or memory ran out. */
struct kernel_watch *kernel_watch_new(struct percpu *percpu);

/* These take NULL. */
void kernel_watch_free(struct kernel_watch *watch);

/* Hands over the changes that the kernel has recorded. With none, it makes no system call. */
void kernel_watch_drain(struct kernel_watch *watch);

/* Also looks for new modules, and copies all the code again if changes were lost, as a timer does once a second. */
void kernel_watch_catch_up(struct kernel_watch *watch);

/* The same during a snapshot. If changes were lost since the last one, it reports that and returns true. */
bool kernel_watch_snapshot(struct kernel_watch *watch);
