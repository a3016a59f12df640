/* SPDX-License-Identifier: MIT */
/* A Type=notify service. It tells systemd that it is ready, and says "reloaded" at each SIGHUP. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void notify(const char *news)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", getenv("NOTIFY_SOCKET") ?: "");
	if (sendto(socket(AF_UNIX, SOCK_DGRAM, 0), news, strlen(news), 0, (void *)&address, sizeof(address)) < 0)
		err(1, "cannot notify");
}

static void reload(void)
{
	dprintf(STDOUT_FILENO, "reloaded\n");
}

int main(void)
{
	sigset_t hangup;
	sigemptyset(&hangup);
	sigaddset(&hangup, SIGHUP);
	sigprocmask(SIG_BLOCK, &hangup, NULL);
	notify("READY=1");
	for (;;)
		if (sigwaitinfo(&hangup, NULL) == SIGHUP)
			reload();
}
