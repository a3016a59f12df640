/* SPDX-License-Identifier: MIT */
/* Runs /srv/orders through posix_spawn(). It is built with -nostartfiles, since those ask for a recent C library. */
#include <spawn.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

void start(void) __asm__("_start");

__attribute__((force_align_arg_pointer)) void start(void)
{
	static char path[] = "/srv/orders";
	pid_t pid;
	_exit(posix_spawn(&pid, path, NULL, NULL, (char *[]){ path, NULL }, (char *[]){ NULL }) ||
	      waitpid(pid, NULL, 0) < 0);
}
