/* SPDX-License-Identifier: MIT */
/* crash-kinds END...: like a server with workers, it starts a child for each argument, which ends in that way. */
#include <assert.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int *volatile nowhere;

static void store(void)
{
	*nowhere = 1;
}

static int load(void)
{
	return *nowhere;
}

static void check_size(int size)
{
	assert(size > 0);
}

static void check_name(const char *name)
{
	assert(*name);
}

static void work(const char *end, int ready)
{
	if (strcmp(end, "store") == 0)
		store();
	if (strcmp(end, "load") == 0)
		_exit(load());
	if (strcmp(end, "size") == 0)
		check_size(0);
	if (strcmp(end, "name") == 0)
		check_name("");
	close(ready);
	for (;;)
		pause();
}

/* QUIT, KILL and ABRT have the parent send that signal. */
static int signal_named(const char *name)
{
	for (int signal = 1; signal <= SIGSYS; signal++)
		if (strcmp(sigabbrev_np(signal), name) == 0)
			return signal;
	return 0;
}

int main(int argc, char **argv)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	signal(SIGQUIT, SIG_DFL); /* a shell has its background jobs ignore it */
	for (int i = 1; i < argc; i++) {
		int ready[2];
		pid_t child = pipe(ready) < 0 ? -1 : fork();
		if (child < 0)
			return 1;
		if (child == 0)
			work(argv[i], ready[1]);
		close(ready[1]);
		if (read(ready[0], &(char){ 0 }, 1) == 0)
			kill(child, signal_named(argv[i]));
		close(ready[0]);
		waitpid(child, NULL, 0);
	}
	return 0;
}
