/* SPDX-License-Identifier: MIT */
/* Threads for work that the caller does a share of. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/*
 * As pthread_create(), but the thread starts on another CPU than the caller's, if there is one, and is then free to
 * move. In a virtual machine Linux often queues a new thread behind its creator for several milliseconds, though other
 * CPUs are idle. False when the thread could not be created.
 */
bool thread_start_on_other_cpu(pthread_t *ret_thread, void *(*run)(void *), void *argument);
