/* SPDX-License-Identifier: MIT */
#include "base/thread.h"

#include <sched.h>

bool thread_start_on_other_cpu(pthread_t *ret_thread, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	if (pthread_attr_init(&attributes) != 0)
		return false;

	cpu_set_t allowed;
	bool has_others = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) > 1;
	if (has_others) {
		cpu_set_t others = allowed;
		CPU_CLR(sched_getcpu(), &others);
		pthread_attr_setaffinity_np(&attributes, sizeof(others), &others);
	}
	/* The first try fails in a sandbox that forbids a change of affinity. */
	bool is_running = pthread_create(ret_thread, &attributes, run, argument) == 0 ||
			  pthread_create(ret_thread, NULL, run, argument) == 0;
	pthread_attr_destroy(&attributes);
	if (is_running && has_others)
		pthread_setaffinity_np(*ret_thread, sizeof(allowed), &allowed);
	return is_running;
}
